"""Three ways to spread a model over the ranks, behind one interface."""

import types
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from tutti_trainer.parallel.world import World
from tutti_trainer.planning import state
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Fsdp
from tutti_trainer.spec.errors import InputError


def local(tensor: torch.Tensor) -> torch.Tensor:
    """This rank's part of a tensor."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def first_row(tensor: torch.Tensor) -> int:
    """Where this rank's part begins. FSDP deals equal runs of rows along its mesh's last dimension."""
    mesh: Any = getattr(tensor, "device_mesh", None)
    if mesh is None:
        return 0
    return int(mesh.get_local_rank(mesh.ndim - 1) * -(-len(tensor) // mesh.size(mesh.ndim - 1)))


def whole(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """All of a tensor. Every rank must call this."""
    tensor = tensor.detach()
    if not hasattr(tensor, "full_tensor"):
        return tensor
    moved: Any = tensor.to(device)
    return moved.full_tensor()


def gradients(parameters: Iterable[nn.Parameter]) -> list[torch.Tensor]:
    """This rank's parts of those that there are."""
    return [local(parameter.grad) for parameter in parameters if parameter.grad is not None]


def _own_norm(parameters: Iterable[nn.Parameter]) -> torch.Tensor:
    grads = gradients(parameters)
    norm: torch.Tensor = torch.stack(torch._foreach_norm(grads or [torch.zeros(1)], 2, dtype=torch.float32)).norm()
    return norm


def norm_over(group: Any, parameters: Iterable[nn.Parameter], device: torch.device) -> torch.Tensor:
    """Of gradients of which the ranks of `group` hold one copy between them."""
    squared = _own_norm(parameters).to(device).square()
    dist.all_reduce(squared, group=group)
    return squared.sqrt()


class Single:
    name = "single process"
    # Whether every rank must run the same number of micro-batches.
    lockstep = False

    def __init__(self, criterion: nn.Module) -> None:
        self.for_training: nn.Module = criterion

    @contextmanager
    def micro_batch(self, *, last: bool) -> Iterator[None]:
        yield

    def norm(self, parameters: Sequence[nn.Parameter]) -> torch.Tensor:
        """Of their whole gradient."""
        return _own_norm(parameters)

    def gathered(self, work: Callable[[], Any]) -> Any:
        """Does work that calls the model itself, and not through the criterion."""
        return work()

    def rest(self) -> None:
        """Releases what a forward pass without a backward pass left gathered."""

    def passing_bytes(self) -> int:
        """What the strategy holds on the device during a step, and not between steps."""
        return 0


class Replicated(Single):
    name = "DDP"

    def __init__(self, criterion: nn.Module, apart: Set[nn.Parameter] = frozenset()) -> None:
        """Expert parallelism looks after the weights `apart`."""
        warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
        ignored = [name for name, weight in criterion.named_parameters(remove_duplicate=False) if weight in apart]
        nn.parallel.DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(criterion, ignored)
        # Ranks load the same weights and seed, so nothing needs broadcasting. Looking for unused parameters
        # allows for idle experts, and keeps the buckets, hence the order of sums, the same after a resume.
        self.for_training = self._ddp = nn.parallel.DistributedDataParallel(
            criterion,
            init_sync=False,
            broadcast_buffers=False,
            find_unused_parameters=True,
            gradient_as_bucket_view=True,
        )

    @contextmanager
    def micro_batch(self, *, last: bool) -> Iterator[None]:
        with nullcontext() if last else self._ddp.no_sync():
            yield


class Sharded(Single):
    name = "FSDP"
    lockstep = True

    def __init__(
        self,
        criterion: nn.Module,
        model: Any,
        spec: Fsdp,
        dtype: torch.dtype | None,
        world: World,
        *,
        adapter: bool,
        apart: Set[nn.Parameter] = frozenset(),
    ) -> None:
        """`criterion` holds `model`. Weights are gathered as `dtype`, or without one as they are.

        Expert parallelism looks after the weights `apart`.
        """
        from torch.distributed import fsdp

        on_gpu = world.device.type == "cuda"
        if on_gpu and "nccl" not in str(dist.get_backend()):
            raise InputError("FSDP on GPUs needs NCCL", "Remove ddp_backend: gloo, or fsdp.")
        if spec.hybrid and world.local_size == 1:
            events.notice("hybrid FSDP shards within a node, and each node has one rank: nothing is sharded")
        if spec.offload and not on_gpu:
            events.notice("FSDP offload gains nothing without a GPU: the weights are in host memory anyway")
        mesh = device_mesh(world, shard_count(world, spec), world.device)
        options: dict[str, Any] = {"mesh": mesh, "ignored_params": set(apart)}
        if dtype:
            options["mp_policy"] = fsdp.MixedPrecisionPolicy(dtype, torch.float32)
        if spec.offload:
            options["offload_policy"] = fsdp.CPUOffloadPolicy(pin_memory=on_gpu)
        blocks = _blocks(model)
        self._passing = _passing_bytes(model, blocks, apart, dtype, reshard=spec.reshard, whole_gradients=adapter)
        for block in blocks:
            fsdp.fully_shard(block, reshard_after_forward=spec.reshard, **options)
        # The root holds the embeddings and the head, which the backward pass needs first.
        fsdp.fully_shard(criterion, reshard_after_forward=False, **options)
        if not on_gpu or mesh.get_group("shard").size() == 1:
            # With PyTorch 2.8, gloo takes an average for a sum, and NCCL's average over one rank may be wrong.
            modules: list[Any] = [*blocks, criterion]
            for module in modules:
                module.set_force_sum_reduction_for_comms(True)
        self.for_training = criterion
        self._root: Any = criterion
        setattr(criterion, "do", types.MethodType(lambda _, work: work(), criterion))  # noqa: B010
        fsdp.register_fsdp_forward_method(criterion, "do")
        self._group, self._device = mesh.get_group("shard"), world.device
        # Reducing once per step means keeping whole gradients, which only an adapter's size allows.
        self._reduce_once = adapter

    @contextmanager
    def micro_batch(self, *, last: bool) -> Iterator[None]:
        self._root.set_requires_gradient_sync(last or not self._reduce_once)
        yield

    def norm(self, parameters: Sequence[nn.Parameter]) -> torch.Tensor:
        return norm_over(self._group, parameters, self._device)

    def gathered(self, work: Callable[[], Any]) -> Any:
        return self._root.do(work)

    def rest(self) -> None:
        for module in self._root.modules():
            if hasattr(module, "reshard"):
                module.reshard()

    def passing_bytes(self) -> int:
        return self._passing


def shard_count(world: World, spec: Fsdp) -> int:
    """Hybrid FSDP shards within each node, and replicates across nodes, unless the layout says how many copies."""
    if replicas := world.mesh.replicas:
        return world.size // replicas
    return world.local_size if spec.hybrid else world.size


def device_mesh(world: World, shards: int, device: torch.device) -> Any:
    """For weights of which each run of `shards` neighbouring ranks holds a copy. Every rank must call this."""
    from torch.distributed.device_mesh import DeviceMesh

    if shards == world.size:
        everyone: Any = dist.group.WORLD
        return DeviceMesh.from_group(everyone, device.type, mesh_dim_names=("shard",))
    ranks, groups = torch.arange(world.size).view(-1, shards), [world.counterparts(shards), world.neighbours(shards)]
    return DeviceMesh.from_group(groups, device.type, ranks, mesh_dim_names=("replicate", "shard"))


def _passing_bytes(
    model: Any,
    blocks: list[nn.Module],
    apart: Set[nn.Parameter],
    dtype: torch.dtype | None,
    *,
    reshard: bool,
    whole_gradients: bool,
) -> int:
    def size(parameters: Iterable[nn.Parameter]) -> state.Held:
        own = [p for p in parameters if p not in apart]
        gathered = sum(p.numel() * (dtype or p.dtype).itemsize for p in own)
        return state.Held(gathered=gathered, trained=sum(p.numel() for p in own if p.requires_grad))

    inner = {parameter for block in blocks for parameter in block.parameters()}
    largest = max((size(block.parameters()) for block in blocks), key=lambda held: held.gathered, default=size(()))
    computed = (dtype or torch.float32).itemsize
    layers = state.gathered_bytes(largest, size(inner), computed, reshard=reshard, reduce_once=whole_gradients)
    return int(
        layers + state.root_bytes(size(set(model.parameters()) - inner), model.get_output_embeddings().weight.numel())
    )


def _blocks(model: Any) -> list[nn.Module]:
    """The repeated layers, innermost first."""
    names = set(getattr(model, "_no_split_modules", None) or ())
    if blocks := [module for module in model.modules() if type(module).__name__ in names]:
        return blocks[::-1]
    return list(max((m for m in model.modules() if isinstance(m, nn.ModuleList)), key=len, default=[]))
