"""One optimizer step, and one evaluation. Each waits for the device once, at its end."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from tutti_trainer.data.dataset import Split
from tutti_trainer.data.plan import Group, Plan, grouped, members
from tutti_trainer.data.store import Store
from tutti_trainer.objectives.objective import Objective, Work
from tutti_trainer.parallel.strategies import gradients
from tutti_trainer.parallel.world import World
from tutti_trainer.spec import heartbeat
from tutti_trainer.spec.config import Train
from tutti_trainer.spec.errors import StoppedError
from tutti_trainer.training import optimizer as optimizers
from tutti_trainer.training.micro_batches import MicroBatches
from tutti_trainer.training.passes import Passes, collate, images_in, must_stop
from tutti_trainer.training.prepared_model import PreparedModel
from tutti_trainer.training.retention import Retention
from tutti_trainer.training.utilisation import Utilisation


@dataclass(frozen=True)
class StepResult:
    """`metrics` has the loss and the objective's own. `operations` are this rank's, in floating point."""

    metrics: dict[str, float]
    grad_norm: float
    tokens: int
    operations: float


class Engine:
    """`stop_requests` grows when this rank is asked to stop. Work that this cuts short raises StoppedError."""

    def __init__(
        self,
        train: Train,
        max_grad_norm: float,
        prepared: PreparedModel,
        objective: Objective,
        optimizer: torch.optim.Optimizer,
        micro_batches: MicroBatches,
        world: World,
        plan: Plan | None = None,
        retention: Retention | None = None,
    ) -> None:
        self._train, self._max_grad_norm, self._plan = train, max_grad_norm, plan
        self.prepared, self.objective, self.optimizer = prepared, objective, optimizer
        stop_requests: list[int] = []
        self.micro_batches, self._world, self.stop_requests = micro_batches, world, stop_requests
        self._parameters = list(prepared.trainable().values())
        self._names = ("loss", *objective.metrics)
        self._passes = Passes(prepared, micro_batches, world, stop_requests, train.batch_size, plan)
        self._held_out_passes = Passes(prepared, micro_batches, world, stop_requests, train.eval_batch_size, None)
        self.utilisation, self.retention = Utilisation(prepared, world), retention

    def step(self, number: int, store: Store, groups: list[Group]) -> StepResult:
        heartbeat.beat(steady=True, step=number)
        work = self.objective.prepare(store, groups, number, self._passes)
        # Seeding every step makes dropout and noise the same after a resume, with no state to save.
        torch.manual_seed(self._seed(number, self._world.rank))
        strategy, seed = self.prepared.strategy, self._seed(number)
        self.prepared.criterion.train()
        if self.prepared.qat:
            self.prepared.qat.start_step(number)
        weight = max(1, work.weight)
        totals = self._zeros()
        retained, abandoned, operations = self._retain(number, seed)
        batches = self.micro_batches.cut(work, self._train.batch_size)
        self._decode_ahead(work, batches, number)
        for left, chosen in zip(reversed(range(len(batches))), batches, strict=True):
            abandoned = abandoned or (left < len(batches) - 1 and self._must_stop())
            # DDP reduces gradients in the last micro-batch, so a rank that stops must still run that one, empty.
            if abandoned and left:
                continue
            with self.micro_batches.fitting(work, chosen), strategy.micro_batch(last=not left):
                heartbeat.beat(steady=True, step=number, passes_left=2 * left + 2)
                batch = collate(self.prepared, work.store, [] if abandoned else chosen, seed)
                loss, sums = strategy.for_training(batch)
                heartbeat.beat(steady=True, passes_left=2 * left + 1)
                # DDP and FSDP average over ranks what must be summed.
                (loss * (self._world.mesh.data_size / weight)).backward()
            totals += sums
            operations += self.utilisation.operations(batch) / self._world.mesh.context
        if self.prepared.lisa:
            self.prepared.lisa.drop_resting_gradients(number)
        if self.prepared.subspaces:
            self.prepared.subspaces.project_gradients()
        norm = strategy.norm(self._parameters)
        *mine, grad_norm = torch.cat((totals, norm.to(totals.device)[None])).tolist()
        metrics = self._means_unless_abandoned(mine, work, abandoned)
        if retained is not None:
            (metrics["retain_loss"],) = self._world.sum(self._world.mesh.counted_once([retained.item()]))
        if 0 < (limit := self._max_grad_norm) < grad_norm + 1e-6:
            torch._foreach_mul_(gradients(self._parameters), limit / (grad_norm + 1e-6))
        optimizers.step(self.optimizer, self.prepared.update, seed)
        if self.prepared.subspaces:
            self.prepared.subspaces.project_weights()
        tokens = int(work.store.lengths[members(work.groups)].sum()) + work.skipped_tokens
        return StepResult(metrics, grad_norm, tokens, operations)

    def _retain(self, number: int, seed: int) -> tuple[torch.Tensor | None, bool, float]:
        """Adds the gradient of a step's retained answers, if it has any.

        Returns this rank's share of their loss, whether a request to stop cut them short, and the operations.
        """
        if not (self.retention and (work := self.retention.work(number)).groups):
            return None, False, 0.0
        strategy, mesh = self.prepared.strategy, self._world.mesh
        total, operations = torch.zeros((), device=self._world.device), 0.0
        for done, chosen in enumerate(self.micro_batches.cut(work, self._train.batch_size)):
            if done and self._must_stop():
                return total, True, operations
            # The objective's last micro-batch reduces these gradients too.
            with self.micro_batches.fitting(work, chosen), strategy.micro_batch(last=False):
                heartbeat.go_on()
                batch = collate(self.prepared, work.store, chosen, seed)
                loss = strategy.for_training(batch, other_loss=self.retention.loss) / work.weight
                (loss * (self.retention.weight * mesh.data_size)).backward()
            total += loss.detach()
            operations += self.utilisation.operations(batch) / mesh.context
        return total, False, operations

    @torch.no_grad()
    def evaluate(self, split: Split) -> dict[str, float]:
        """The loss and the objective's metrics, each with `eval_` before its name."""
        groups = grouped(split.examples, self.objective.groups(split.examples))
        work = self.objective.prepare(split.store, groups, 0, self._held_out_passes)
        self.prepared.criterion.eval()
        totals, abandoned = self._zeros(), False
        batches = self.micro_batches.cut(work, self._train.eval_batch_size)
        for done, chosen in enumerate(batches):
            if abandoned := self._must_stop():
                break
            heartbeat.beat(steady=True, passes_left=len(batches) - done)
            with self.micro_batches.fitting(work, chosen):
                totals += self.prepared.criterion(collate(self.prepared, work.store, chosen))[1]
        self.prepared.strategy.rest()
        means = self._means_unless_abandoned(totals.tolist(), work, abandoned)
        return {f"eval_{name}": mean for name, mean in means.items()}

    def _decode_ahead(self, work: Work, batches: list[list[Group]], step: int) -> None:
        """This rank's images of this step, and, if the plan deals them as they stand, of the next."""
        if not (tower := self.prepared.scorer.tower):
            return
        if self._plan and isinstance(work.store, Store) and step < self._plan.total_steps:
            following = replace(work, groups=self._plan.groups(step + 1))
            batches = batches + self.micro_batches.cut(following, self._train.batch_size)
        tower.expect(images_in(work, batches))

    def free_training_state(self) -> None:
        """Makes room for saving and generating, once no step follows."""
        self.optimizer.state.clear()
        self.prepared.reference.clear()

    def _seed(self, *place: int) -> int:
        return int(np.random.SeedSequence([self._train.seed, *place]).generate_state(1)[0])

    def _zeros(self) -> torch.Tensor:
        return torch.zeros(len(self._names), device=self._world.device)

    def _must_stop(self) -> bool:
        return must_stop(self.prepared, self._world, self.stop_requests)

    def _means_unless_abandoned(self, mine: list[float], work: Work, abandoned: bool) -> dict[str, float]:
        heartbeat.beat(steady=True)
        *sums, abandoning = self._world.sum([*self._world.mesh.counted_once(mine), abandoned])
        if abandoning:
            self.optimizer.zero_grad()
            raise StoppedError
        denominators = [work.denominators.get(name, max(1, work.weight)) for name in self._names]
        means = {
            name: total / count for name, total, count in zip(self._names, sums, denominators, strict=True) if count
        }
        return {**means, **work.metrics}
