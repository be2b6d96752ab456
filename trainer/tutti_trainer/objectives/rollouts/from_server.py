"""Samples through a server, which is given the adapter as it is now, under a name that it has never seen."""

import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Callable
from concurrent import futures
from pathlib import Path

import torch
from safetensors.torch import save_file

from tutti_trainer.generation.on_ranks import Generator
from tutti_trainer.generation.turns import Completion, Turn, Turns
from tutti_trainer.model import base, plain_lora
from tutti_trainer.objectives.rollouts.vllm_client import Client
from tutti_trainer.parallel.keepalive import keepalive_barrier
from tutti_trainer.parallel.strategies import whole
from tutti_trainer.spec import heartbeat
from tutti_trainer.spec.config import Sampling
from tutti_trainer.spec.errors import BetweenStepsError, InputError, StoppedError

WITHOUT_SERVER = "Set vllm_mode: colocate, which samples from the weights that train."
_FOLDER = ".sampler"
_MOST_REQUESTS, _POLL_SECONDS = 128, 0.02
_PROBES, _PROBE_TOKENS = 4, 32

Probe = tuple[list[int], Completion]


def is_narrowed(settings: Sampling) -> bool:
    return bool(settings.top_p < 1 or settings.top_k or settings.min_p)


class FromServer:
    """A `Sampler`. A name is never used twice, so no cache of the server's can answer for older weights.

    Where top_p and the like narrow the draws, the server's log-probabilities are of another distribution than the
    trainer's. `probes` are then a few short completions that were drawn among all tokens, each with its prompt.
    """

    def __init__(self, generator: Generator, settings: Sampling, output_dir: str) -> None:
        self._generator, self._settings, self._world = generator, settings, generator.world
        self._folder, self._model = Path(output_dir, _FOLDER).absolute(), generator.decoder.runner.model
        self._run = f"tutti-{hashlib.sha256(os.fsencode(self._folder)).hexdigest()[:8]}-"
        self.probes = list[Probe]()
        self._config = self._model.peft_config["default"]
        if base.is_quantised(self._model.config):
            raise InputError("vllm_mode: server takes no adapter of a quantised base", WITHOUT_SERVER)
        if obstacle := plain_lora.obstacle(self._config, self._trained()):
            raise InputError(f"vllm_mode: server takes only plain LoRA, and this adapter {obstacle}", WITHOUT_SERVER)

    def sample(self, prompts: list[list[int]], seeds: list[list[int]]) -> list[Completion]:
        world, limit, answers = self._world, self._settings.max_tokens, dict[int, Completion]()
        own = range(len(prompts) * world.rank // world.size, len(prompts) * (world.rank + 1) // world.size)
        asked = iter([[Turn(number, prompts[number], limit, seeds[number]) for number in own]])
        self._serve(
            lambda: next(asked, []),
            lambda turn, completion: answers.update({turn.rollout: completion}),
            lambda: len(answers) == len(own),
        )
        return [completion for share in world.gather(answers) for _, completion in sorted(share.items())]

    def converse(self, turns: Turns) -> None:
        self._serve(turns.take, turns.answer, lambda: turns.finished)

    def _serve(
        self, take: Callable[[], list[Turn]], answer: Callable[[Turn, Completion], None], finished: Callable[[], bool]
    ) -> None:
        world, folder, stop_requests = self._world, self._publish(), self._generator.stop_requests
        client = Client(self._settings, self._generator.stops, self._run, folder)
        pending, probes, problem = dict[futures.Future[Completion], Turn](), dict[Turn, Completion | None](), None
        with keepalive_barrier(world), futures.ThreadPoolExecutor(_MOST_REQUESTS) as pool:
            try:
                while (pending or not finished()) and not stop_requests:
                    for turn in take():
                        pending[pool.submit(client.complete, turn)] = turn
                        if is_narrowed(self._settings) and len(probes) < _PROBES:
                            probe = Turn(turn.rollout, turn.tokens, min(turn.limit, _PROBE_TOKENS), turn.seed)
                            pending[pool.submit(client.complete, probe, narrowed=False)], probes[probe] = probe, None
                    done = futures.wait(pending, _POLL_SECONDS, futures.FIRST_COMPLETED).done
                    for future in done:
                        if (turn := pending.pop(future)) in probes:
                            probes[turn] = future.result()
                        else:
                            answer(turn, future.result())
                    # A server that looks well and answers nothing is left to the agent's watchdog.
                    if done or not pending or client.is_retrying:
                        heartbeat.beat(steady=False)
                    if not (pending or done):
                        time.sleep(_POLL_SECONDS)
                    client.watch(waiting=bool(pending))
            except InputError as error:
                problem = (error.message, error.hint)
            finally:
                client.close()
        own = [(turn.tokens, completion) for turn, completion in probes.items() if completion]
        problems, stops, shares = zip(*world.gather((problem, bool(stop_requests), own)), strict=True)
        # Each machine may have a server of its own.
        if world.local_rank == 0:
            client.unload(folder.name)
        if world.rank == 0:
            shutil.rmtree(self._folder, ignore_errors=True)
        if any(stops):
            raise StoppedError
        if problem := next(filter(None, problems), None):
            raise BetweenStepsError(*problem)
        self.probes = [probe for share in shares for probe in share]

    def _trained(self) -> dict[str, torch.Tensor]:
        """Under the names of an adapter's file."""
        return {
            f"base_model.model.{name.replace('.default.', '.')}": tensor
            for name, tensor in self._model.state_dict(keep_vars=True).items()
            if tensor.requires_grad
        }

    def _publish(self) -> Path:
        """No rank learns the folder's name before it is whole."""
        world, folder = self._world, self._folder / (self._run + uuid.uuid4().hex[:12])
        tensors = {name: whole(tensor, world.device).cpu().contiguous() for name, tensor in self._trained().items()}
        if world.rank == 0:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._config.save_pretrained(str(folder))
            save_file(tensors, folder / "adapter_model.safetensors")
            # safetensors writes for its owner alone, and the server may be another user.
            shutil.copymode(folder / "adapter_config.json", folder / "adapter_model.safetensors")
        return self._folder / str(world.gather(folder.name)[0])
