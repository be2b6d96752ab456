"""Checkpoints in one format for every strategy and number of ranks."""

import json
import shutil
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from tutti_trainer.coordination.store import RankView
from tutti_trainer.distributed.world import World
from tutti_trainer.model import identity
from tutti_trainer.protocol import disks, events
from tutti_trainer.protocol.config import SFT, Lora, Objective, Recipe
from tutti_trainer.protocol.errors import InputError
from tutti_trainer.training import belongings, best, commit, tensors
from tutti_trainer.transfer.mirror import Mirror

FORMAT = 1
# An interim checkpoint goes once this many newer ones exist.
_INTERIM_KEPT = 2
# Where a checkpoint has the base model's identity, that counts and its name does not.
_NAMES_OF_THE_BASE = ("model_name_or_path", "model_revision")


def settings(recipe: Recipe, fingerprint: str, global_batch: int) -> dict[str, Any]:
    """What a run must keep for its checkpoints to mean the same. Its length may change."""
    optimizer = recipe.optimizer
    return {
        "model_name_or_path": recipe.model.origin or recipe.model.name,
        "model_revision": recipe.model.revision,
        "quantisation": recipe.model.bits,
        "LoRA settings": _lora_settings(recipe.lora) if recipe.lora else None,
        "router_aux_loss_coef": recipe.train.router_loss,
        "training data": fingerprint,
        "held-out rows": recipe.data.holdout,
        "packing": recipe.data.packing and recipe.data.max_length,
        "global batch": global_batch,
        "seed": [recipe.train.seed, recipe.data.seed],
        "optim": optimizer.name,
        "learning_rate": optimizer.learning_rate,
        "lr_scheduler_type": optimizer.schedule,
        "lr_scheduler_kwargs": optimizer.schedule_kwargs or None,
        "warmup_steps": optimizer.warmup,
        "weight_decay": optimizer.weight_decay,
        "Adam's betas and epsilon": [optimizer.beta1, optimizer.beta2, optimizer.epsilon],
        "max_grad_norm": optimizer.max_grad_norm,
        "neftune_noise_alpha": recipe.train.neftune_alpha,
        "metric_for_best_model": [recipe.scoring.best_metric, recipe.scoring.greater_is_better],
        "the order of rows": [recipe.data.shuffle, recipe.data.drop_last],
        **_objective_settings(recipe.objective),
    }


def _objective_settings(objective: Objective) -> dict[str, Any]:
    """Rewards count by name, so that a function can be mended or moved."""
    own = asdict(objective)
    sampling = own.pop("sampling") or {}
    sampling["rewards"] = [[reward["name"], reward["weight"]] for reward in sampling.get("rewards", [])]
    del own["candidates"]
    return {"tutti.objective": objective.name, **({} if objective.name == SFT else own | sampling)}


def _lora_settings(lora: Lora) -> dict[str, Any]:
    """Checkpoints from before lora_target_parameters lack it."""
    return {name: value for name, value in asdict(lora).items() if value or name != "parameters"}


class Checkpoints:
    def __init__(self, recipe: Recipe, world: World, fixed: dict[str, Any], changes: tuple[str, ...] = ()) -> None:
        """`changes` says why the same data may give other tokens than in an earlier release."""
        self._model, self._changes = recipe.model, changes
        self._pin: identity.Pin = {}
        # The versions and the hardware, for the record of a model that is made of a checkpoint.
        self.trained_with: dict[str, Any] = {}
        self._output, self._world, self._fixed = recipe.output, world, fixed
        self._folder, self._view = Path(recipe.output.dir), RankView()
        self._mirror = Mirror(recipe.output.mirror) if recipe.output.mirror else None
        # With its draft gone, a straggler that has passed its fence still cannot commit.
        if world.rank == 0:
            self._view.check()
            for draft in [*self._folder.glob(".checkpoint-*.partial"), *self._folder.glob(".checkpoint-*.removed")]:
                shutil.rmtree(draft, ignore_errors=True)

    def _existing(self) -> list[Path]:
        return commit.checkpoints_in(self._folder)

    def find(self, *, restarted: bool) -> tuple[Path, dict[str, Any]] | None:
        """The checkpoint to resume from and its manifest. A restarted run prefers its own."""
        resume = self._output.resume
        if restarted and self._mirror and self._world.local_rank == 0:
            self._mirror.get(self._folder)
        own = self._world.gather(self._existing() if restarted or resume in ("auto", "latest") else [])[0]
        named = [Path(resume)] if resume not in ("", "auto", "latest") else []
        for path in own + named:
            manifest, problem = self._verify(path)
            if not problem:
                self._check_settings(path, manifest)
                self._protect_others()
                return path, manifest
            events.notice(f"{path} is skipped: {problem}")
        if own or named or (resume == "latest" and not restarted):
            raise InputError(f"{named[0] if named else self._folder} holds no whole checkpoint", commit.START_AFRESH)
        return None

    def _protect_others(self) -> None:
        """Saving and pruning would remove the checkpoints that transformers' own Trainer has left here."""
        if self._world.rank == 0:
            belongings.set_aside([path for path in self._existing() if (path / "trainer_state.json").exists()])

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
        pin = manifest.get("base")
        skipped = _NAMES_OF_THE_BASE if pin and pin["weights"] else ()
        changed = [
            name if name == "training data" else f"{name} (was {json.dumps(old)}, is {json.dumps(self._fixed[name])})"
            for name, old in {"tutti.objective": SFT, **manifest["settings"]}.items()
            if old != self._fixed.get(name, old) and name not in skipped
        ]
        if not changed:
            return
        message, hint = f"cannot resume from {path}, because of changed {', '.join(changed)}", commit.START_AFRESH
        if "training data" in changed and self._changes:
            message += f". The same files may now give other tokens: {'; '.join(self._changes)}"
        # A new commit may bring another tokenizer or template.
        if "training data" in changed and pin:
            hint = f"{identity.way_back(pin, self._model, path)} {hint}".strip()
        raise InputError(message, hint)

    def pin_base(self, resumed: tuple[Path, dict[str, Any]] | None) -> None:
        """Every rank calls this once the model is loaded. Checkpoints of earlier releases have no pin to check."""
        mine = identity.of(self._model, [self._model.adapter]) if self._world.local_rank == 0 else None
        self._pin, *others = filter(None, self._world.gather(mine))
        if len({pin["weights"] for pin in (self._pin, *others)} - {""}) > 1:
            raise InputError(f"the nodes have different weights for {self._model.name}", "Give them the same files.")
        if resumed and (then := resumed[1].get("base")):
            identity.check(resumed[0], then, self._pin, self._model)

    def start_afresh(self) -> None:
        """Deals with an earlier run's checkpoints, which would pass for this run's after a restart."""
        if self._world.rank != 0:
            return
        if not self._output.overwrite and self._existing():
            raise InputError(
                f"{self._folder} holds checkpoints", "Set resume_from_checkpoint: auto. " + commit.START_AFRESH
            )
        belongings.remove_checkpoints(self._folder)
        events.release()

    def write(
        self,
        state: dict[str, torch.Tensor],
        manifest: dict[str, Any],
        group: Any,
        measure: Callable[[], dict[str, float]],
    ) -> None:
        """Every rank of `group` calls this, or with no group only rank 0."""
        final = self._folder / f"checkpoint-{manifest['step']}"
        draft = final.with_name(f".{final.name}.{self._view.generation}.partial")
        try:
            checksums = tensors.write(state, draft, group)
            if self._world.rank == 0:
                self._view.check()
                header = {
                    "format": FORMAT,
                    "settings": self._fixed,
                    "base": self._pin,
                    "trained_with": self.trained_with,
                }
                commit.seal(draft, final, header | manifest, checksums)
                if self._mirror:
                    self._mirror.put(final)
                self._prune(final)
        except Exception as error:
            shutil.rmtree(draft, ignore_errors=True)
            if disks.is_full(error):
                raise disks.full_output(self._folder) from error
            raise
        events.emit("checkpoint", keep=True, step=manifest["step"], path=str(final), **measure())

    def _prune(self, newest: Path) -> None:
        existing, limit = self._existing(), self._output.keep_checkpoints
        # Higher numbers are left from before a fallback or a rewind, and must not push this one out.
        older = existing[existing.index(newest) :]
        interim = set(filter(_is_interim, older))
        scheduled = [path for path in older if path not in interim]
        surplus = scheduled[limit or len(scheduled) :]
        surplus += [path for path in older[min(_INTERIM_KEPT, limit or _INTERIM_KEPT) :] if path in interim]
        # A damaged checkpoint falls back to the one before it, which may name another as the best.
        spared = {best.named_by(path) for path in older[:_INTERIM_KEPT]}
        for path in surplus:
            if path.name not in spared:
                commit.discard(path)

    def last_scheduled(self) -> str:
        return next((str(path) for path in self._existing() if not _is_interim(path)), "")

    def remove_interim(self, best_step: int | None = None) -> None:
        """Leaves the scheduled checkpoints within their limit, and the best one."""
        existing = self._existing() if self._world.rank == 0 else []
        scheduled = [path for path in existing if not _is_interim(path)]
        limit = self._output.keep_checkpoints if best_step else 0
        for path in set(existing) - set(scheduled[: limit or None]):
            if path.name != f"checkpoint-{best_step}":
                commit.discard(path)


def _is_interim(path: Path) -> bool:
    """Whether tutti made the checkpoint of its own accord, on time or on a request to stop."""
    try:
        return bool(json.loads((path / commit.MANIFEST).read_text()).get("interim"))
    except (OSError, ValueError):
        return False
