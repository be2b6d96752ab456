"""Counts what work would cost on an H100, on tensors that have shapes and no contents.

Each operation is charged the larger of its arithmetic and its bytes, at rates measured on that card. Launches
are free, and caches are ignored. So the time is a lower bound, not a measurement.
"""

import collections
import math
import os
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import DEFAULT, patch

import numpy as np
import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.distributed.tensor import DTensor
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from triton.runtime.jit import JITFunction

from tutti_trainer.kernels import adam8, choice, head, offload, rounding, simulation
from tutti_trainer.parallel import strategies
from tutti_trainer.parallel.context import ContextGroup
from tutti_trainer.parallel.experts import Route, Spread
from tutti_trainer.parallel.world import World
from tutti_trainer.spec.limits import RUNTIME_BYTES

OPERATIONS_PER_SECOND, BYTES_PER_SECOND = 798e12, 3.0e12
_PRODUCTS = ("mm", "addmm", "addmm_", "bmm", "baddbmm_")
# The products of attention, and which arguments are the queries and the most keys of an example.
_ATTENTION = {"_flash_attention_forward": (2, 0, 6), "_flash_attention_backward": (5, 1, 9)}
# A product with a side this short is an adapter's.
_THIN = 256
_FREE = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view", "device")
_ONLY_WRITE = ("copy_", "fill_", "zero_", "zeros_like", "ones_like", "new_zeros", "new_ones", "uniform_")
_LOOK_UP = ("embedding", "index_select", "gather")
# The arguments that a Triton kernel goes over more than once: to overwrite them, or for a second reading.
_PASSES = {
    "_adamw": {0: 2, 2: 2, 3: 2},
    "_cross_entropy": {0: 3},
    "_triton_rope": {0: 2, 2: 2},
    "_swiglu_backward_kernel": {1: 2, 2: 2},
    "_geglu_tanh_backward_kernel": {1: 2, 2: 2},
}
# The argument that a kernel reads as well as writes, if it is told to add.
_ADDED_TO = {"_joint_spread": 3, "_joint_down_gradients": 6}
# A multi-tensor kernel takes about this many tensors at a launch.
_TENSORS_PER_LAUNCH = 32
# A collective's argument that has the whole message, and how often a rank sends the other ranks' share of that.
_COLLECTIVES = {
    "_allgather_base_": (0, 1),
    "_reduce_scatter_base_": (1, 1),
    "allreduce_": (0, 2),
    "alltoall_base_": (1, 1),
}


def _tensors(values: Any) -> list[torch.Tensor]:
    return [value for value in pytree.tree_leaves(values) if isinstance(value, torch.Tensor)]


def _size(tensor: torch.Tensor) -> int:
    return min(tensor.numel() * tensor.itemsize, tensor.untyped_storage().nbytes())


class Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self._live: dict[int, int] = {}
        self._on_host: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self.live_bytes, self._elsewhere = 0, False
        self.reset()

    def reset(self) -> None:
        self.kernels, self.waits, self.peak_bytes = 0, 0, self.live_bytes
        self.sent_bytes = 0.0
        self.seconds: dict[str, float] = collections.defaultdict(float)

    def _charge(self, name: str, moved: float, operations: float = 0.0, launches: int = 1) -> None:
        self.kernels += launches
        self.seconds[name] += max(operations / OPERATIONS_PER_SECOND, moved / BYTES_PER_SECOND)

    def _release(self, identity: int) -> None:
        self.live_bytes -= self._live.pop(identity)

    def hold(self, storage: torch.UntypedStorage) -> None:
        """Counts a new storage, or one whose size has changed."""
        if self._elsewhere:
            self._on_host.add(storage)
        if storage in self._on_host:
            return
        if id(storage) not in self._live:
            weakref.finalize(storage, self._release, id(storage))
        self.live_bytes += storage.nbytes() - self._live.get(id(storage), 0)
        self._live[id(storage)] = storage.nbytes()
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)

    @contextmanager
    def elsewhere(self) -> Iterator[None]:
        """What is made inside lies in the host's memory."""
        self._elsewhere = True
        yield
        self._elsewhere = False

    def _send(self, name: str, args: Any) -> None:
        place, times = _COLLECTIVES[name]
        ranks = next(dist.ProcessGroup.unbox(arg) for arg in args if isinstance(arg, torch.ScriptObject)).size()
        self.sent_bytes += times * (1 - 1 / ranks) * sum(map(_size, _tensors(args[place])))

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if DTensor in types:
            # It comes back as operations on this rank's part.
            return NotImplemented
        name, kwargs = operation.overloadpacket.__name__, kwargs or {}
        if name == "_local_scalar_dense":
            self.waits += 1
            return 1.0 if args[0].is_floating_point() else 1
        result = operation(*args, **kwargs)
        inputs, outputs = _tensors((args, {k: v for k, v in kwargs.items() if k != "out"})), _tensors(result)
        for tensor in outputs:
            self.hold(tensor.untyped_storage())
        if name in _COLLECTIVES:
            self._send(name, args)
            return result
        # A tensor made from Python's numbers reaches a GPU by a copy that the host waits for.
        self.waits += name == "lift_fresh" and result.ndim > 0
        if operation.is_view or name in _FREE or not (inputs or outputs):
            return result
        read = inputs[1:] if name in _ONLY_WRITE else outputs if name in _LOOK_UP else inputs
        moved = sum(map(_size, read + outputs))
        if name in _PRODUCTS:
            sides = (*args[-2].shape, args[-1].shape[-1])
            self._charge("large products" if min(sides[-3:]) > _THIN else "thin products", moved, 2 * math.prod(sides))
        elif name == "_scaled_mm":
            # FP8 runs at twice the rate.
            self._charge("large products", moved, args[0].numel() * args[1].shape[1])
        elif name in _ATTENTION:
            products, queries, keys = _ATTENTION[name]
            # A query sees half of its example on average, and a multiplication comes with an addition.
            self._charge("attention", moved, products * args[queries].numel() * args[keys])
        elif name.startswith(("_foreach", "_fused")):
            self._charge(name, 2 * moved, launches=math.ceil(len(args[0]) / _TENSORS_PER_LAUNCH))
        else:
            self._charge(name, moved)
        return result

    def launch(self, kernel: Any, *args: Any, **options: Any) -> None:
        passes = {_ADDED_TO[kernel.__name__]: 2} if options.get("ADD") else _PASSES.get(kernel.__name__, {})
        sizes = (passes.get(n, 1) * _size(tensor) for n, arg in enumerate(args) for tensor in _tensors(arg))
        self._charge(kernel.__name__, sum(sizes))

    def read_back(self, tensor: torch.Tensor) -> list[float]:
        self.waits += 1
        return [1.0] * len(tensor)


def as_on_a_gpu() -> list[Any]:
    """Patches with which the trainer takes the GPU's path, unchecked and without the interpreter."""
    stand_ins = dict.fromkeys(("complete_interpreter", "mend_interpreter", "supply_flash_attention"), DEFAULT)
    return [
        patch.dict(os.environ, {simulation.ENV: "1"}),
        patch.multiple(simulation, **stand_ins),
        patch.object(choice, "Checks"),
        patch("tutti_trainer.model.precision.has_bf16", lambda _: True),
    ]


def _reduce(_, bucket):  # type: ignore[no-untyped-def]
    """DDP wants the result of a reduction, which a fake group does not give. It refuses other annotations."""
    dist.all_reduce(bucket.buffer())
    done: torch.futures.Future[torch.Tensor] = torch.futures.Future()
    done.set_result(bucket.buffer())
    return done


def _as_one_of_many() -> list[Any]:
    """Patches with which a rank of a fake group takes the others to be like itself."""
    route, mesh = Spread.route, strategies.device_mesh

    def real_mesh(*args: Any, **options: Any) -> Any:
        with unset_fake_temporarily():
            return mesh(*args, **options)

    class Replicated(torch.nn.parallel.DistributedDataParallel):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options)
            self.register_comm_hook(None, _reduce)

    def route_evenly(spread: Spread, picks: torch.Tensor, experts: int) -> Route:
        each = [picks.numel() // spread.degree] * spread.degree
        each[0] += picks.numel() - sum(each)
        with patch.object(Spread, "_on_host", lambda *_: (each, each)):
            return route(spread, picks, experts)

    return [
        patch.object(Spread, "route", route_evenly),
        patch.object(ContextGroup, "any", lambda *_: False),
        patch.object(World, "gather", lambda world, value: [value] * world.size),
        patch.object(World, "sum", lambda _, values: values),
        patch.object(strategies, "device_mesh", real_mesh),
        patch.object(torch.nn.parallel, "DistributedDataParallel", Replicated),
    ]


@contextmanager
def imagined_gpu(memory: int, ranks: int = 1) -> Iterator[Counter]:
    """Has the trainer take the CPU for a GPU with `memory` bytes. Tensors made inside have no contents.

    Fake CUDA tensors would do for a forward pass, but autograd asks the driver for their streams.
    """
    counter = Counter()

    def send(array: Any, _: torch.device) -> torch.Tensor:
        return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name))

    def on_host(count: int, dtype: torch.dtype, *_: Any, **__: Any) -> torch.Tensor:
        with counter.elsewhere():
            return torch.empty(count, dtype=dtype)

    def resize(storage: torch.UntypedStorage, size: int, own: Any = torch.UntypedStorage.resize_) -> None:
        """This is how FSDP frees and takes memory, and it is no operation that the counter would see."""
        own(storage, size)
        counter.hold(storage)

    patches: list[Any] = [
        *as_on_a_gpu(),
        *_as_one_of_many(),
        patch.dict(head.CHUNK_LOGITS, cpu=head.CHUNK_LOGITS["cuda"]),
        patch.dict(rounding.PIECE, cpu=rounding.PIECE["cuda"]),
        patch(
            "tutti_trainer.training.memory.free_bytes",
            lambda _, limit: (limit or memory) - RUNTIME_BYTES - counter.live_bytes,
        ),
        # bitsandbytes would keep a table without contents.
        patch.dict("bitsandbytes.functional.name2qmap", clear=True),
        patch("tutti_trainer.kernels.batch.send", send),
        patch("tutti_trainer.kernels.lora.send", send),
        patch.object(JITFunction, "run", lambda *args, **options: counter.launch(*args, **options)),
        patch.object(FakeTensor, "tolist", lambda tensor: counter.read_back(tensor)),
        patch.object(FakeTensor, "is_cpu", False),
        patch.object(FakeTensor, "numpy", lambda tensor: np.zeros(tensor.shape, np.float32)),
        patch.object(offload, "host_buffer", on_host),
        patch.object(torch.UntypedStorage, "resize_", resize),
        # A module that changes its format would swap fake tensors, which refuse.
        patch.object(torch.utils, "swap_tensors", lambda old, new: setattr(old, "data", new.data)),
    ]
    with ExitStack() as stack:
        if ranks > 1:
            dist.init_process_group("fake", rank=0, world_size=ranks, store=FakeStore())
            stack.callback(dist.destroy_process_group)
        # Its tables would be fake tensors of this count, which the next cannot use.
        stack.callback(adam8._code.cache_clear)
        for context in (*patches, FakeTensorMode(), counter):
            stack.enter_context(context)
        yield counter
