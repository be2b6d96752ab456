"""The one place where kernels are chosen. On a GPU, a fused one runs only once it has agreed with plain PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface

from tutti_trainer.distributed.world import World
from tutti_trainer.kernels import attention, dropout, flash, gating, head, layers, lora, lora_cpu, simulation
from tutti_trainer.kernels.checks import Checks
from tutti_trainer.kernels.scorer import Choice
from tutti_trainer.kernels.trials import Trials
from tutti_trainer.model import architectures
from tutti_trainer.model.precision import Precision
from tutti_trainer.protocol import events
from tutti_trainer.protocol.config import Recipe

PLAIN = "pytorch"
# transformers would take a name with "flash" in it for one of its own.
_PER_EXAMPLE, _ALL_EXAMPLES = "tutti_per_example", "tutti_all_examples"
AttentionInterface.register(_PER_EXAMPLE, attention.per_example)
AttentionInterface.register(_ALL_EXAMPLES, flash.all_examples)


def install(model: Any, recipe: Recipe, formats: Precision, world: World, *, summed: bool, sharded: bool) -> Choice:
    """Changes the forward passes of `model`, which has its adapter and is not yet sharded.

    `summed` is the objective's, and `sharded` says that FSDP will round all weights as it gathers them.
    """
    config = model.config
    flat = architectures.is_exact(config) and recipe.model.attention != "eager"
    choice = Choice(
        on_gpu=simulation.is_gpu(world.device),
        flat=flat,
        share=flat and recipe.kernels.shared_prefixes,
        head=head.Head(config.get_text_config().vocab_size, summed=summed),
        names={"attention": PLAIN if flat else "transformers", "head": PLAIN if flat else "transformers"},
    )
    if flat:
        model.set_attn_implementation(_PER_EXAMPLE)
    else:
        events.notice(f"{config.model_type} trains through transformers' own attention and head, with padding")
    if choice.on_gpu:
        _GpuChooser(model, choice, recipe, formats, world, sharded=sharded).choose()
    elif recipe.lora:
        choice.names["lora"] = PLAIN if lora_cpu.install(model) else "peft"
    return choice


def obstacle(device: torch.device) -> str:
    """Why no fused kernel can run on the device, if none can."""
    if device.type == "cuda" and not torch.version.hip and torch.cuda.get_device_capability(device) < (8, 0):
        return f"{torch.cuda.get_device_name(device)} is older than Ampere"
    return ""


class _GpuChooser:
    """Triton and Liger are imported inside the checks, where their absence is one more cause of failure."""

    def __init__(
        self, model: Any, choice: Choice, recipe: Recipe, formats: Precision, world: World, *, sharded: bool
    ) -> None:
        self._model, self._choice, self._fused, self._device = model, choice, recipe.kernels.fused, world.device
        self._config, self._dtype = model.config.get_text_config(), formats.compute
        self._checks = Checks(world.device, formats.compute, sharded=sharded)
        self._trials = Trials(world, obstacle(world.device))

    def choose(self) -> None:
        events.phase("Checking the GPU's kernels")
        self._lora()
        if self._choice.flat:
            self._attention()
            self._head()
        if architectures.is_exact(self._model.config):
            self._norms()
            self._rotary()
            self._gating()
        self._trials.report()

    def _passes(self, part: str, name: str, check: Callable[[], object]) -> bool:
        passed = self._fused and self._trials.passes(part, check)
        self._choice.names[part] = name if passed else PLAIN
        return passed

    def _liger(self) -> Any:
        from tutti_trainer.kernels import liger

        if self._device.type == "cpu":
            simulation.complete_interpreter()
        return liger

    def _heads(self) -> tuple[tuple[int, int], int]:
        """The numbers of query and key heads, and their width."""
        config = self._config
        queries = config.num_attention_heads
        keys = getattr(config, "num_key_value_heads", None) or queries
        return (queries, keys), getattr(config, "head_dim", None) or config.hidden_size // queries

    def _attention(self) -> None:
        def check(*, share: bool) -> None:
            if self._device.type == "cpu":
                simulation.supply_flash_attention()
            elif self._dtype != torch.bfloat16:
                raise ValueError("FlashAttention needs bf16")
            if getattr(self._config, "attention_dropout", 0) or getattr(self._config, "attn_pdrop", 0):
                raise ValueError("the model drops attention weights at random, which cannot be checked")
            self._checks.attention(flash.all_examples, *self._heads(), share=share)

        if self._passes("attention", "flash", partial(check, share=False)):
            self._model.set_attn_implementation(_ALL_EXAMPLES)
            # Some builds align the causal mask at an example's start.
            choice = self._choice
            choice.share = choice.share and self._trials.passes("shared prefixes", partial(check, share=True))

    def _head(self) -> None:
        def kernel() -> head.CrossEntropy:
            from tutti_trainer.kernels import head_triton

            return head_triton.cross_entropy

        plain, layer = self._choice.head, self._model.get_output_embeddings()
        if head.is_matrix(layer) and self._passes(
            "head", "triton", lambda: self._checks.head(kernel(), plain.vocabulary, plain.cap)
        ):
            self._choice.head = head.Head(plain.vocabulary, plain.cap, plain.summed, kernel())

    def _lora(self) -> None:
        adapted = [module for module in self._model.modules() if hasattr(module, "lora_dropout")]
        plain = list(filter(lora.is_plain, adapted))
        if adapted:
            self._choice.names["lora"] = PLAIN if plain else "peft"
        shapes = {((m.in_features, m.out_features), m.r[m.active_adapters[0]], lora.rate_of(m)) for m in plain}
        dropping = sorted(shape for shape in shapes if shape[2])

        def kernels() -> dropout.Products:
            from tutti_trainer.kernels import dropout_triton

            return dropout_triton.TritonProducts()

        def check() -> None:
            for shape in dropping:
                self._checks.lora(kernels(), *shape)

        # Without dropout there is nothing to fuse into the products.
        products = kernels() if dropping and self._passes("lora", "triton", check) else dropout.PlainProducts()
        for number, layer in enumerate(plain):
            layer.forward = lora.Forward(layer, number, products, self._choice.keys, self._device)

    def _norms(self) -> None:
        kinds = {(type(m), m.weight.shape, m.weight.dtype): m for m in layers.norms(self._model)}

        def check() -> None:
            for module in kinds.values():
                self._checks.norm(self._liger().norm, module)

        if kinds and self._passes("norm", "liger", check):
            layers.replace_norms(self._model, self._liger().norm)

    def _rotary(self) -> None:
        rotating = layers.rotating(self._model)

        def check() -> None:
            heads, width = self._heads()
            rotated = int(width * self._config.rope_parameters.get("partial_rotary_factor", 1.0))
            self._checks.rotary(self._liger().rotate, layers.own_rotation(rotating[0]), heads, width, rotated)

        if rotating and self._passes("rotary", "liger", check):
            layers.replace_rotation(self._model, self._liger().rotate)

    def _gating(self) -> None:
        kinds = {(gating.activation_of(m), m.intermediate_size): m for m in layers.gated_mlps(self._model)}

        def check() -> None:
            for (activation, width), module in kinds.items():
                self._checks.gating(self._liger().gating(activation), module.act_fn, width)

        if kinds:
            fused = self._passes("mlp", "liger", check)
            layers.replace_gating(self._model, self._liger().gating if fused else gating.plain)
