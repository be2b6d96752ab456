"""Calls a model's forward pass for the decoder, and on a GPU records its steps as CUDA graphs."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from tutti_trainer.generation import attention, cache, images
from tutti_trainer.kernels import graphs
from tutti_trainer.kernels.startup_checks import describe
from tutti_trainer.model import architectures
from tutti_trainer.spec import events

# Set to 0, it turns graphs off where there is no recipe to say so.
ENV_GRAPHS = "TUTTI_DECODING_GRAPHS"

# Repeats a step on what its inputs now hold, and gives the logits, which the next replay overwrites.
Replay = Callable[[], torch.Tensor]


class Runner:
    def __init__(
        self,
        model: Any,
        device: torch.device,
        call: Callable[..., Any] | None = None,
        *,
        before_pass: Callable[[], None] = lambda: None,
        idle: Callable[[bool], bool] = lambda _: False,
        replayable: bool = True,
    ) -> None:
        """`call` stands in for the model's forward pass. A graph's replay does not call it, but does `before_pass`.

        `idle` takes the place of a pass while there is nothing to decode yet: see `Lockstep.idle`.
        """
        self.idle = idle
        self.model, self.device, self.call, self.before_pass = model, device, call or model, before_pass
        self.recurrent = architectures.is_unpadded(model.config) and cache.is_recurrent(model.config)
        on_one_device = len({parameter.device for parameter in model.parameters()}) == 1
        wanted = replayable and on_one_device and os.environ.get(ENV_GRAPHS) != "0"
        self._recorder = graphs.recorder(device) if wanted else None
        # Whoever may ask about images sets this.
        self.tower: images.LazyTower = images.no_tower
        # How many steps were replays, and why graphs have been turned off, if they have.
        self.replays, self.failure = 0, ""

    @property
    def records(self) -> bool:
        return self._recorder is not None

    @contextmanager
    def direct_calls(self) -> Iterator[None]:
        """For code that calls the model itself. Each of its passes then begins with `before_pass` too."""
        with self.model.register_forward_pre_hook(lambda *_: self.before_pass()):
            yield

    def logits(self, this_pass: attention.Pass, **arguments: Any) -> torch.Tensor:
        """A row for each position that is kept. The model has its own attention back afterwards, for other users."""
        config = architectures.text_model(self.model).config
        own, config._attn_implementation = config._attn_implementation, attention.NAME
        try:
            logits: torch.Tensor = self.call(this_pass=this_pass, use_cache=self.recurrent, **arguments).logits
        finally:
            config._attn_implementation = own
        return logits.flatten(0, 1)

    def record(self, step: Callable[[], torch.Tensor], ids: torch.Tensor, states: list[torch.Tensor]) -> Replay | None:
        """Gives nothing if a graph fails its check or does not pay.

        `step` reads the tokens `ids` and changes the recurrent `states`. Both are as before afterwards.
        """
        states = [ids, *states]
        saved: list[torch.Tensor] = []

        def restore() -> None:
            for state, copy in zip(states, saved, strict=False):
                state.copy_(copy)

        try:
            saved += [state.clone() for state in states]
            return self._checked(step, ids, restore)
        except (RuntimeError, ValueError) as error:
            self._recorder, self.failure = None, describe(error)
            events.notice(f"CUDA graphs are off for decoding, which may be slower: {self.failure}")
            return None
        finally:
            restore()

    def _checked(
        self, step: Callable[[], torch.Tensor], ids: torch.Tensor, restore: Callable[[], None]
    ) -> Replay | None:
        recorder = self._recorder
        assert recorder is not None
        # Each graph has a pool of its own, which goes with its batch.
        recorder.start_afresh()
        plain = recorder.warm_up(step)
        # With the same tokens, a kernel that ran now but was not recorded would leave the right result behind.
        ids.copy_(ids == 0)
        plain_seconds = recorder.seconds(step)
        logits, replay = recorder.record(step)
        restore()
        replay()
        graphs.check(logits, plain)
        if recorder.seconds(replay) > graphs.PAYING_SHARE * plain_seconds:
            return None

        def replayed() -> torch.Tensor:
            replay()
            self.replays += 1
            result: torch.Tensor = logits
            return result

        return replayed
