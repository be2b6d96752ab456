"""Orthogonal subspace fine-tuning: each matrix changes only outside its largest singular directions.

The matrices stay whole, and their gradients and their values after each step are projected. That reaches the same
models as training the factors of the small directions, and at every step it is an ordinary model. peft's OSF projects
only gradients, after which Adam's scaling moves the frozen directions too.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from transformers.pytorch_utils import Conv1D

from tutti_trainer.model import architectures, precision
from tutti_trainer.parallel.strategies import first_row, local, whole
from tutti_trainer.parallel.world import World
from tutti_trainer.spec import events, heartbeat
from tutti_trainer.spec.errors import InputError


def freeze_the_rest(model: Any, *, has_new_tokens: bool) -> set[nn.Module]:
    """Returns the layers whose matrices train. The rest of the language model is frozen, as nothing guards it."""
    body = architectures.text_model(model)
    linear = (
        m for name, m in body.named_modules() if isinstance(m, nn.Linear | Conv1D) and not precision.is_router(name)
    )
    layers = {layer for layer in linear if layer.weight.requires_grad}
    if not layers:
        raise InputError("peft_method: osft finds no matrix of attention or an MLP to train", "Use LoRA.")
    ends = [end.weight for end in (model.get_input_embeddings(), model.get_output_embeddings()) if end is not None]
    if has_new_tokens:
        events.notice("OSFT: the embeddings and the head train without its guard, because there are new tokens")
    if any(map(architectures.is_experts, body.modules())):
        events.notice("OSFT: the experts and their routers do not train; LoRA can adapt them")
    training = {*(layer.weight for layer in layers), *(ends if has_new_tokens else ())}
    for weight in {*body.parameters(), *ends} - training:
        weight.requires_grad_(False)
    return layers


@dataclass(frozen=True)
class Directions:
    """Of a matrix with no fewer rows than columns, or else of its transpose.

    The frozen part is `left @ scaled`. `free` spans what remains of the shorter side.
    """

    left: torch.Tensor
    scaled: torch.Tensor
    free: torch.Tensor

    @classmethod
    def of(cls, matrix: torch.Tensor, ratio: float) -> "Directions":
        left, sizes, right = torch.linalg.svd(_upright(matrix), full_matrices=False)
        frozen = frozen_rank(matrix, ratio)
        return cls(left[:, :frozen].clone(), sizes[:frozen, None] * right[:frozen], right[frozen:].clone())

    def free_part(self, matrix: torch.Tensor) -> torch.Tensor:
        narrow = _upright(matrix) @ self.free.T
        return _like(matrix, narrow.addmm_(self.left, self.left.T @ narrow, alpha=-1) @ self.free)

    def restored(self, matrix: torch.Tensor) -> torch.Tensor:
        """With the frozen part as it first was, so that no rounding adds up there."""
        return self.free_part(matrix).add_(_like(matrix, self.left @ self.scaled))


def frozen_rank(matrix: torch.Tensor, ratio: float) -> int:
    rank = min(matrix.shape)
    return min(rank - 1, int(rank * (1 - ratio) + 1e-9))


def _upright(matrix: torch.Tensor) -> torch.Tensor:
    return _like(matrix, matrix)


def _like(matrix: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return other if matrix.shape[0] >= matrix.shape[1] else other.T


class Subspaces:
    """The ranks share the matrices: each holds the directions of its own, and projects those for all."""

    @torch.no_grad()
    def __init__(self, model: Any, layers: set[nn.Module], ratio: float, world: World) -> None:
        """For while the weights are the base model's, and after FSDP has replaced them by its own."""
        weights = dict.fromkeys(layer.weight for layer in model.modules() if layer in layers)
        events.phase("Finding the directions that OSFT freezes")
        self._world, self._weights = world, [weight for weight in weights if frozen_rank(weight, ratio)]
        self._directions: dict[nn.Parameter, Directions] = {}
        for weights_now in self._rounds(self._weights):
            heartbeat.beat(steady=False)
            matrices = [whole(weight, world.device) for weight in weights_now]
            if world.rank < len(matrices):
                self._directions[weights_now[world.rank]] = Directions.of(matrices[world.rank], ratio)

    def _rounds(self, weights: list[nn.Parameter]) -> Iterator[list[nn.Parameter]]:
        return (weights[start : start + self._world.size] for start in range(0, len(weights), self._world.size))

    def project_gradients(self) -> None:
        self._project(lambda weight: weight.grad, Directions.free_part)

    def project_weights(self) -> None:
        self._project(lambda weight: weight, Directions.restored)

    @torch.no_grad()
    def _project(
        self,
        tensor_of: Callable[[nn.Parameter], torch.Tensor | None],
        project: Callable[[Directions, torch.Tensor], torch.Tensor],
    ) -> None:
        world, matmuls = self._world, torch.get_float32_matmul_precision()
        # TensorFloat-32 would round the weights to three digits.
        torch.set_float32_matmul_precision("highest")
        for weights in self._rounds(self._weights):
            heartbeat.go_on()
            tensors = {rank: tensor for rank, w in enumerate(weights) if (tensor := tensor_of(w)) is not None}
            matrices = {rank: whole(tensor, world.device) for rank, tensor in tensors.items()}
            if world.rank in matrices:
                matrices[world.rank] = project(self._directions[weights[world.rank]], matrices[world.rank]).contiguous()
            for rank, tensor in tensors.items():
                if world.size > 1:
                    dist.broadcast(matrices[rank], rank)
                part = local(tensor)
                part.copy_(matrices[rank][first_row(tensor) :][: len(part)])
        torch.set_float32_matmul_precision(matmuls)
