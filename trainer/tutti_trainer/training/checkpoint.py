"""Checkpoints in one format for every strategy and number of ranks."""

import json
import re
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from tutti_trainer import events
from tutti_trainer.config import Recipe
from tutti_trainer.errors import InputError
from tutti_trainer.training import commit
from tutti_trainer.world import World

FORMAT = 1
_NAME = re.compile(r"checkpoint-(\d+)")
_START_AFRESH = (
    "To start afresh, use another output_dir, or set overwrite_output_dir and resume_from_checkpoint: false."
)


def settings(recipe: Recipe, fingerprint: str, global_batch: int) -> dict[str, Any]:
    """What a run must keep for its checkpoints to mean the same. Its length may change."""
    optimizer = recipe.optimizer
    return {
        "model_name_or_path": recipe.model.name,
        "model_revision": recipe.model.revision,
        "quantisation": recipe.model.bits,
        "LoRA settings": asdict(recipe.lora) if recipe.lora else None,
        "training data": fingerprint,
        "held-out rows": recipe.data.holdout,
        "packing": recipe.data.packing and recipe.data.max_length,
        "global batch": global_batch,
        "seed": [recipe.train.seed, recipe.data.seed],
        "optim": optimizer.name,
        "learning_rate": optimizer.learning_rate,
        "lr_scheduler_type": optimizer.schedule,
    }


class Checkpoints:
    def __init__(self, recipe: Recipe, world: World, fixed: dict[str, Any]) -> None:
        self._output, self._world, self._fixed = recipe.output, world, fixed
        self._folder = Path(recipe.output.dir)

    def _existing(self) -> list[Path]:
        """Newest first."""
        found = [(int(m[1]), p) for p in self._folder.glob("checkpoint-*") if (m := _NAME.fullmatch(p.name))]
        return [path for _, path in sorted(found, reverse=True)]

    def find(self, *, restarted: bool) -> tuple[Path, dict[str, Any]] | None:
        """The checkpoint to resume from and its manifest. A restarted run prefers its own."""
        resume = self._output.resume
        own = self._world.gather(self._existing() if restarted or resume in ("auto", "latest") else [])[0]
        named = [Path(resume)] if resume not in ("", "auto", "latest") else []
        for path in own + named:
            manifest, problem = self._verify(path)
            if not problem:
                self._check_settings(path, manifest)
                return path, manifest
            events.notice(f"{path} is skipped: {problem}")
        if own or named or (resume == "latest" and not restarted):
            raise InputError(f"{named[0] if named else self._folder} holds no whole checkpoint", _START_AFRESH)
        return None

    def _verify(self, path: Path) -> tuple[dict[str, Any], str]:
        manifest: dict[str, Any] = {}
        try:
            manifest = json.loads((path / commit.MANIFEST).read_text())
            if manifest["format"] > FORMAT:
                raise InputError(f"{path} was written by a newer tutti", "Upgrade tutti.")
            share = sorted(manifest["crc32"].items())[self._world.rank :: self._world.size]
            problem = commit.damage(path, dict(share))
        except (OSError, ValueError, KeyError, TypeError):
            problem = f"{commit.MANIFEST} is missing or unreadable"
        return manifest, next(filter(None, self._world.gather(problem)), "")

    def _check_settings(self, path: Path, manifest: dict[str, Any]) -> None:
        if changed := [
            name if name == "training data" else f"{name} (was {json.dumps(old)}, is {json.dumps(self._fixed[name])})"
            for name, old in manifest["settings"].items()
            if old != self._fixed[name]
        ]:
            raise InputError(f"cannot resume from {path}, because of changed {', '.join(changed)}", _START_AFRESH)

    def clear(self) -> None:
        """Removes an earlier run's checkpoints, which would otherwise pass for this run's."""
        if self._world.rank == 0:
            for path in self._existing():
                commit.discard(path)

    def save(self, step: int, tensors: dict[str, torch.Tensor], progress: dict[str, Any]) -> None:
        from torch.distributed import checkpoint as dcp

        final = self._folder / f"checkpoint-{step}"
        draft = final.with_name(f".{final.name}.partial")
        world = self._world
        if world.rank == 0:
            commit.empty_folder(draft)
        world.barrier()
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            dcp.save(tensors, checkpoint_id=draft)
        names = world.gather(sorted(file.name for file in draft.iterdir()))[0]
        shares = world.gather(commit.checksums(draft, names[world.rank :: world.size]))
        if world.rank == 0:
            manifest = {"format": FORMAT, "step": step, "settings": self._fixed, "progress": progress}
            commit.seal(draft, final, manifest, {name: crc for share in shares for name, crc in share.items()})
            self._prune(final)
        world.barrier()
        events.emit("checkpoint", step=step, path=str(final))

    def _prune(self, newest: Path) -> None:
        existing = self._existing()
        # Higher numbers are left from before a fallback or a rewind, and must not push this one out.
        older = existing[existing.index(newest) :]
        for path in older[self._output.keep_checkpoints or len(older) :]:
            commit.discard(path)


def tensors_of(parameters: dict[str, torch.nn.Parameter], optimizer: torch.optim.Optimizer) -> dict[str, torch.Tensor]:
    """Trained weights and optimizer state, by the weights' own names."""
    tensors = {f"weights/{name}": parameter.detach() for name, parameter in parameters.items()}
    for name, parameter in parameters.items():
        tensors.update({f"{slot}/{name}": value for slot, value in optimizer.state.get(parameter, {}).items()})
    return tensors


def load(path: Path, parameters: dict[str, torch.nn.Parameter], optimizer: torch.optim.Optimizer) -> None:
    from torch.distributed import checkpoint as dcp

    for key in dcp.FileSystemReader(path).read_metadata().state_dict_metadata:
        slot, _, name = key.partition("/")
        if slot != "weights":
            parameter = parameters[name]
            blank = torch.zeros((), device=parameter.device) if slot == "step" else torch.zeros_like(parameter)
            optimizer.state[parameter][slot] = blank
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        dcp.load(tensors_of(parameters, optimizer), checkpoint_id=path)
