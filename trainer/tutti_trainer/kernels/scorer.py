"""From a micro-batch to each trained token's log-probability."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn
from transformers.modeling_layers import GradientCheckpointingLayer

from tutti_trainer.data.encode import Tokens
from tutti_trainer.kernels import context, neftune, rounding, routers
from tutti_trainer.kernels.batch import Batch, collate, take
from tutti_trainer.kernels.divergence import States
from tutti_trainer.kernels.dropout import CurrentKeys
from tutti_trainer.kernels.graphs import Graphs
from tutti_trainer.kernels.head import Head, LogProbs, of_logits
from tutti_trainer.kernels.offload import Offload
from tutti_trainer.kernels.tiling import Tiles
from tutti_trainer.model import architectures, classifier
from tutti_trainer.model.tower import Tower
from tutti_trainer.parallel.context import ContextGroup
from tutti_trainer.spec import heartbeat

# Takes the place of the output head. Its `each` has a value, or a row of them, for each trained position.
Readout = Callable[[States], LogProbs]


@dataclass(kw_only=True)
class Choice:
    """What `choice.install` decided. `flat` is the path without padding, no `head` means the model's own, and
    `names` says what runs each part."""

    on_gpu: bool
    flat: bool
    share: bool
    recurrent: bool
    head: Head | None
    names: dict[str, str]
    # GRPO scores tokens at the temperature at which it samples them.
    temperature: float = 1.0
    # Whether attention takes its examples' bounds from the device, as a graph needs.
    replayable: bool = False
    decoding_graphs: bool = False
    # The optimizer's step for bfloat16 weights.
    update: rounding.Update = rounding.plain_update
    keys: CurrentKeys = field(default_factory=CurrentKeys)


class Scorer(nn.Module):
    def __init__(
        self, model: Any, choice: Choice, device: torch.device, *, autocast: bool, noise: float, routers: bool
    ) -> None:
        """`noise` is NEFTune's alpha, and `routers` asks for what they did."""
        super().__init__()
        self.model, self.choice, self.device = model, choice, device
        self.graphs: Graphs | None = None
        # For long rows, if the layout has them.
        self.context: ContextGroup | None = None
        self.tiles: Tiles | None = None
        self.offload: Offload | None = None
        # If the data has images.
        self.tower: Tower | None = None
        self._autocast, self._noise = autocast, noise
        self._is_classifier = classifier.is_classifier(model.config)
        self._options = {"use_cache": False, **({"output_router_logits": True} if routers else {})}

    def collate(self, groups: list[list[Tokens]], seed: int = 0) -> Batch:
        # Noise differs with an example's length, so a common prefix is not the same in two of them.
        share = self.choice.share and not (self.training and self._noise)
        padded, recurrent = not self.choice.flat, self.choice.recurrent
        family = self.tower.family if self.tower else None
        return collate(
            groups,
            self.device,
            padded=padded,
            share=share,
            recurrent=recurrent,
            seed=seed,
            context=self.context,
            family=family,
        )

    def autocast(self, *, cache: bool = True) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self._autocast, cache_enabled=cache)

    def forward(self, batch: Batch, readout: Readout | None = None) -> LogProbs:
        own, readout = batch.own(), _class_scores if self._is_classifier else readout
        with self.passing(batch):
            if readout:
                states, routing = self.last_states(own)
                with self.autocast():
                    log_probs = readout(states)._replace(routing=routing)
            else:
                log_probs = self._with_head(own, self.choice.head) if self.choice.head else self._with_logits(own)
        return context.gathered(log_probs, batch.part, len(batch.targets)) if batch.part else log_probs

    @contextmanager
    def passing(self, batch: Batch) -> Iterator[None]:
        """Around a forward pass over `batch.own()`."""
        own = batch.own()
        with ExitStack() as stack:
            if self.training and self._noise:
                embeddings = self.model.get_input_embeddings()
                stack.enter_context(embeddings.register_forward_hook(lambda _, __, e: neftune.add(e, own, self._noise)))
            if self.tower and self.tower.trains and self.training:
                stack.enter_context(self.tower.reached_from(self.model.get_input_embeddings()))
            if self.context:
                for hook in context.rotate_as_one_rank(architectures.text_model(self.model), max(batch.lengths)):
                    stack.enter_context(hook)
            if max(batch.lengths) > heartbeat.LONG_ROW_TOKENS:
                for layer in self.model.modules():
                    if isinstance(layer, GradientCheckpointingLayer):
                        stack.enter_context(layer.register_forward_hook(_beat_in_both_passes))
            if self.tiles:
                stack.enter_context(self.tiles.scoring(own.ids.numel()))
            if self.offload and self.training and self.model.is_activation_checkpointing:
                stack.enter_context(self.offload.during(own.ids.shape))
            yield

    def last_states(self, batch: Batch) -> tuple[States, torch.Tensor | None]:
        """At the trained positions, with what the routers did. An unknown architecture's are its logits."""
        head, temperature = self.choice.head, self.choice.temperature
        if not (head or self._is_classifier):
            logits, routing = self._logits(batch)
            return States(logits, nn.Identity(), temperature), routing
        hidden, routing = self._hidden(batch)
        divisor = architectures.scaling(self.model.config) * temperature
        return States(hidden, self.model.get_output_embeddings(), divisor, head.cap if head else 0), routing

    def states(self, batch: Batch, parameters: dict[str, torch.Tensor] | None = None) -> torch.Tensor:
        """The last layer's, as (tokens, width). A graph passes stand-ins for the trained parameters."""
        states: torch.Tensor = self._layers(batch, parameters).last_hidden_state.flatten(0, 1)
        return states

    def _layers(self, batch: Batch, parameters: dict[str, torch.Tensor] | None) -> Any:
        # These stay until the next micro-batch, as recomputation needs them again.
        self.choice.keys.keys = batch.dropout_keys
        body = architectures.text_model(self.model)
        arguments: dict[str, Any] = {"input_ids": batch.ids, **self._options}
        if batch.spans:
            arguments |= {"position_ids": batch.positions, "spans": batch.spans}
        else:
            arguments["attention_mask"] = batch.mask
        if batch.images and batch.spans:
            assert self.tower
            with self.autocast():
                arguments |= self.tower.arguments(arguments.pop("input_ids"), batch.images.each, batch.images.rows)
        elif batch.images:
            body, arguments = self.model.base_model, arguments | self._pixels(batch)
        # A graph would go on using a cached copy of weights that have changed.
        with self.autocast(cache=parameters is None):
            return torch.func.functional_call(body, parameters, (), arguments) if parameters else body(**arguments)

    def _pixels(self, batch: Batch) -> dict[str, torch.Tensor]:
        """For a padded batch, which goes through the whole model."""
        if not batch.images:
            return {}
        assert self.tower
        return self.tower.padded_arguments(batch.ids, batch.images.each, batch.images.rows)

    def _hidden(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor | None]:
        tiled = self.tiles is not None and self.tiles.count > 1
        if self.graphs and self.training and not (tiled or batch.images or self.model.is_activation_checkpointing):
            states, routing = self.graphs(batch), None
        else:
            result = self._layers(batch, None)
            states, routing = result.last_hidden_state.flatten(0, 1), self._routing(result, batch)
        return take(states, 0, batch.trained), routing

    def _with_head(self, batch: Batch, head: Head) -> LogProbs:
        hidden, routing = self._hidden(batch)
        if (scaling := architectures.scaling(self.model.config) * self.choice.temperature) != 1:
            hidden = hidden / scaling
        with self.autocast():
            log_probs = head.log_probs(self.model.get_output_embeddings(), hidden, batch.targets)
        return log_probs._replace(routing=routing)

    def _logits(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor | None]:
        self.choice.keys.keys = batch.dropout_keys
        with self.autocast():
            result = self.model(input_ids=batch.ids, attention_mask=batch.mask, **self._options, **self._pixels(batch))
        return result.logits.flatten(0, 1).index_select(0, batch.trained), self._routing(result, batch)

    def _with_logits(self, batch: Batch) -> LogProbs:
        logits, routing = self._logits(batch)
        with self.autocast():
            # Dividing by 1 would copy the largest tensor of the step.
            if self.choice.temperature != 1:
                logits = logits / self.choice.temperature
            log_probs = of_logits(logits, batch.targets)
        return log_probs._replace(routing=routing)

    def _routing(self, result: Any, batch: Batch) -> torch.Tensor | None:
        if "output_router_logits" not in self._options:
            return None
        if batch.spans and batch.part:
            batch = replace(batch, spans=replace(batch.spans, source=batch.part.counted))
        return routers.routing(result.router_logits, self.model.config.get_text_config().num_experts_per_tok, batch)


def _class_scores(states: States) -> LogProbs:
    """In float32, since a reward model learns from the small difference of two."""
    head: Any = states.head
    with torch.autocast(states.hidden.device.type, enabled=False):
        scores = states.hidden.float() @ head.weight.float().T
    return LogProbs(scores, scores.sum())


def _beat_in_both_passes(_: nn.Module, __: Any, outputs: Any) -> None:
    """A long row's pass may take an hour, so each layer counts as progress."""
    heartbeat.go_on()
    states = outputs[0] if isinstance(outputs, tuple) else outputs
    if states.requires_grad:
        states.register_hook(lambda _: heartbeat.go_on())
