"""What a CUDA graph does, on a CPU: the same operations again on the same memory, with no Python in between."""

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes


class Recorder(TorchDispatchMode):
    replays = pool_bytes = 0
    # What a replay takes of the time of a pass without a graph.
    replay_share = 0.5

    def seconds(self, work):
        before = Recorder.replays
        work()
        return 1 if Recorder.replays == before else self.replay_share

    def start_afresh(self):
        pass

    def warm_up(self, work):
        return work()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        result = operation(*args, **(kwargs or {}))
        if not operation.is_view:
            self._calls.append((operation, args, kwargs or {}, result))
        return result

    def record(self, work):
        from triton.runtime.interpreter import InterpretedFunction

        calls, launch = [], InterpretedFunction.run

        def record_launch(kernel, *args, **options):
            calls.append((launch, (kernel, *args), options, None))
            with _disable_current_modes():
                launch(kernel, *args, **options)

        self._calls, InterpretedFunction.run = calls, record_launch
        try:
            with self:
                result = work()
        finally:
            InterpretedFunction.run = launch

        @torch.no_grad()
        def replay():
            Recorder.replays += 1
            for operation, args, kwargs, recorded in calls:
                fresh = operation(*args, **kwargs)
                for old, new in zip(pytree.tree_leaves(recorded), pytree.tree_leaves(fresh), strict=False):
                    if isinstance(old, torch.Tensor) and old is not new:
                        old.data.copy_(new)

        return result, replay
