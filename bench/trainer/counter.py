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

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from triton.runtime.jit import JITFunction

from tutti_trainer.kernels import choice, head, simulation

_DRIVER_BYTES = 1 << 30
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


def _tensors(values: Any) -> list[torch.Tensor]:
    return [value for value in pytree.tree_leaves(values) if isinstance(value, torch.Tensor)]


def _size(tensor: torch.Tensor) -> int:
    return min(tensor.numel() * tensor.itemsize, tensor.untyped_storage().nbytes())


class Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self._live: set[int] = set()
        self.live_bytes = 0
        self.reset()

    def reset(self) -> None:
        self.kernels, self.waits, self.peak_bytes = 0, 0, self.live_bytes
        self.seconds: dict[str, float] = collections.defaultdict(float)

    def _charge(self, name: str, moved: float, operations: float = 0.0, launches: int = 1) -> None:
        self.kernels += launches
        self.seconds[name] += max(operations / OPERATIONS_PER_SECOND, moved / BYTES_PER_SECOND)

    def _release(self, identity: int, size: int) -> None:
        self._live.discard(identity)
        self.live_bytes -= size

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operation.overloadpacket.__name__, kwargs or {}
        if name == "_local_scalar_dense":
            self.waits += 1
            return 1.0 if args[0].is_floating_point() else 1
        result = operation(*args, **kwargs)
        inputs, outputs = _tensors((args, {k: v for k, v in kwargs.items() if k != "out"})), _tensors(result)
        for storage in (tensor.untyped_storage() for tensor in outputs):
            if id(storage) not in self._live:
                self._live.add(id(storage))
                self.live_bytes += storage.nbytes()
                weakref.finalize(storage, self._release, id(storage), storage.nbytes())
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)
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


@contextmanager
def imagined_gpu(memory: int) -> Iterator[Counter]:
    """Has the trainer take the CPU for a GPU with `memory` bytes. Tensors made inside have no contents.

    Fake CUDA tensors would do for a forward pass, but autograd asks the driver for their streams.
    """
    counter = Counter()

    def send(array: Any, _: torch.device) -> torch.Tensor:
        return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name))

    patches: list[Any] = [
        *as_on_a_gpu(),
        patch.dict(head.CHUNK_LOGITS, cpu=head.CHUNK_LOGITS["cuda"]),
        patch(
            "tutti_trainer.training.memory.free_bytes",
            lambda _, limit: (limit or memory) - _DRIVER_BYTES - counter.live_bytes,
        ),
        # bitsandbytes would keep a table without contents.
        patch.dict("bitsandbytes.functional.name2qmap", clear=True),
        patch("tutti_trainer.kernels.batch.send", send),
        patch("tutti_trainer.kernels.lora.send", send),
        patch.object(JITFunction, "run", lambda *args, **options: counter.launch(*args, **options)),
        patch.object(FakeTensor, "tolist", lambda tensor: counter.read_back(tensor)),
        patch.object(FakeTensor, "is_cpu", False),
        # A module that changes its format would swap fake tensors, which refuse.
        patch.object(torch.utils, "swap_tensors", lambda old, new: setattr(old, "data", new.data)),
    ]
    with ExitStack() as stack:
        for context in (*patches, FakeTensorMode(), counter):
            stack.enter_context(context)
        yield counter
