"""LISA: a few layers, drawn anew every so many steps, train together with all that lies outside the layers."""

from typing import Any

import numpy as np
import torch

from tutti_trainer.model import architectures
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Train
from tutti_trainer.spec.errors import InputError


class Lisa:
    """DDP, FSDP and graphs need the same weights to have gradients in every step, so the others' are dropped after."""

    def __init__(self, model: Any, train: Train) -> None:
        layers = getattr(architectures.text_model(model), "layers", None)
        if not isinstance(layers, torch.nn.ModuleList):
            raise InputError("lisa_n_layers: this model has no list named layers", "Remove lisa_n_layers.")
        if train.lisa_layers > len(layers):
            raise InputError(f"lisa_n_layers: this model has only {len(layers)} layers", "Lower lisa_n_layers.")
        self._layers, self._train = [list(layer.parameters()) for layer in layers], train
        events.notice(
            f"LISA trains {train.lisa_layers} of {len(layers)} layers at a time, "
            "in the time and memory of full fine-tuning"
        )

    def drop_resting_gradients(self, step: int) -> None:
        """The draw follows from the step, so ranks agree and a resumed run repeats it."""
        rng = np.random.default_rng([self._train.seed, (step - 1) // self._train.lisa_interval])
        for resting in rng.permutation(len(self._layers))[self._train.lisa_layers :]:
            for weight in self._layers[resting]:
                weight.grad = None
