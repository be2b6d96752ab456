"""Trains the same thing with tutti and its peers, in turns, and prints the ratios that tutti aims for."""

import json
import statistics
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import limit
import small_models
import workload
from figures import Figure, report
from sides import TUNINGS, Measurement, measure

Runs = dict[str, list[Measurement]]
_TRIAL_STEPS = 3


def in_turns(repeats: int, sides: Mapping[str, Callable[[], Measurement]]) -> Runs:
    runs: Runs = {side: [] for side in sides}
    for repeat in range(repeats):
        for side in list(sides)[:: -1 if repeat % 2 else 1]:
            runs[side].append(sides[side]())
    return runs


def ratios(runs: Runs, over: str, under: str, field: str = "tokens_per_second") -> list[float]:
    return [getattr(a, field) / getattr(b, field) for a, b in zip(runs[over], runs[under], strict=True)]


def levels(runs: Runs) -> Iterator[Figure]:
    for side, measured in runs.items():
        yield Figure(f"{side}: tokens/s", [run.tokens_per_second for run in measured])
        yield Figure(f"{side}: peak MiB", [run.peak_mib for run in measured])


def require_same_work(ours: Measurement, theirs: Measurement) -> None:
    if ours.step_tokens != theirs.step_tokens or abs(ours.first_loss / theirs.first_loss - 1) > 1e-3:
        sys.exit(f"tutti and its peer did not do the same work:\n{ours}\n{theirs}")


def same_config(args: Namespace) -> Iterator[Figure]:
    run = partial(measure, data=args.data, steps=args.steps, threads=args.threads, shape=args.shape)
    runs = in_turns(args.repeats, {side: partial(run, side) for side in ["tutti", *args.peers]})
    yield from levels(runs)
    for peer in args.peers:
        require_same_work(runs["tutti"][0], runs[peer][0])
        yield Figure(f"speed / {peer}'s", ratios(runs, "tutti", peer), at_least=3)
        yield Figure(f"memory / {peer}'s", ratios(runs, "tutti", peer, "peak_mib"), at_most=1)


def families(args: Namespace) -> Iterator[Figure]:
    for name, (settings, keys) in small_models.FAMILIES.items():
        with tempfile.TemporaryDirectory() as folder:
            small_models.write(Path(folder), settings)
            run = partial(measure, data=args.data, steps=args.steps, threads=args.threads, model_name_or_path=folder)
            runs = in_turns(args.repeats, {f"{name}, {side}": partial(run, side, **keys) for side in ("tutti", "TRL")})
        ours, theirs = runs
        require_same_work(runs[ours][0], runs[theirs][0])
        yield from levels(runs)
        yield Figure(f"{name}: speed / TRL's", ratios(runs, ours, theirs), at_least=1.5)


def tuned(args: Namespace) -> Iterator[Figure]:
    run = partial(measure, data=args.data, steps=args.steps, threads=args.threads, shape=args.shape)
    rates = []

    def between_two_products() -> Measurement:
        """A shared machine's speed drifts, so each run has a limit of its own."""
        before, measured = limit.flops_per_second(args.threads), run("tutti")
        rates.append((before + limit.flops_per_second(args.threads)) / 2)
        return measured

    sides: dict[str, Callable[[], Measurement]] = {"tutti": between_two_products}
    for peer in args.peers:
        tried = {name: run(peer, steps=_TRIAL_STEPS, **TUNINGS[peer][name]) for name in args.tunings or TUNINGS[peer]}
        yield from (Figure(f"trial of {peer}, {name}: tokens/s", [m.tokens_per_second]) for name, m in tried.items())
        best = max(tried, key=lambda name: tried[name].tokens_per_second)
        sides[f"{peer}, {best}"] = partial(run, peer, **TUNINGS[peer][best])
    runs = in_turns(args.repeats, sides)
    yield from levels(runs)
    for side in list(sides)[1:]:
        yield Figure(f"speed / {side}", ratios(runs, "tutti", side), at_least=2)
        yield Figure(f"memory / {side}", ratios(runs, "tutti", side, "peak_mib"), at_most=1)
    first = runs["tutti"][0]
    flops = limit.flops_per_token(statistics.mean(first.step_tokens) / workload.BATCH, first.trained_share)
    yield Figure("GFLOPS of a matrix product", [rate / 1e9 for rate in rates])
    reached = [m.tokens_per_second * flops / rate for m, rate in zip(runs["tutti"], rates, strict=True)]
    yield Figure("speed / limit", reached, at_least=0.75)


def scaling(args: Namespace) -> Iterator[Figure]:
    run = partial(measure, "tutti", args.data, args.steps, 1)
    runs = in_turns(args.repeats, {"one rank": run, "two ranks": partial(run, ranks=2)})
    yield from levels(runs)
    yield Figure("two one-thread ranks / one", ratios(runs, "two ranks", "one rank"), at_least=1.8)


def start(args: Namespace) -> Iterator[Figure]:
    run = partial(measure, data=args.data, steps=1, threads=args.threads, torchrun=True)
    runs = in_turns(args.repeats, {side: partial(run, side) for side in ("tutti", "TRL")})
    yield from (Figure(f"{side}: seconds to a step", [m.seconds_to_first_step for m in runs[side]]) for side in runs)
    yield Figure("time to a step / TRL's", ratios(runs, "tutti", "TRL", "seconds_to_first_step"), at_most=0.7)


def learning(args: Namespace) -> Iterator[Figure]:
    steps, losses = 10, {}
    with tempfile.TemporaryDirectory() as scratch:
        held_out = Path(scratch, "held-out.jsonl")
        rows = workload.read_rows(args.data, steps * workload.BATCH + 24)[-24:]
        held_out.write_text("".join(json.dumps(row) + "\n" for row in rows))
        keys: dict[str, Any] = {"learning_rate": 1e-3, "eval_on_start": False}
        keys |= {"eval_strategy": "steps", "eval_steps": steps, "tutti": {"eval_data": str(held_out)}}
        # One row at a time, TRL learns the same without padding. tutti keeps whole batches, whose rows share prefixes.
        for side, tuning in {"tutti": {}, "TRL": TUNINGS["TRL"]["micro-batch 1"]}.items():
            losses[side] = asdict(measure(side, args.data, steps, args.threads, **keys, **tuning))["held_out_loss"]
            yield Figure(f"{side}: held-out loss", [losses[side]])
    yield Figure("held-out loss / TRL's", [losses["tutti"] / losses["TRL"]], at_most=1.01)


def main() -> None:
    parts = {part.__name__: part for part in (same_config, families, tuned, scaling, start, learning)}
    parser = workload.parser(__doc__)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--peers", nargs="+", choices=TUNINGS, default=list(TUNINGS))
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--shape", choices=("chat", "text"), default="chat", help="of same_config's and tuned's rows")
    parser.add_argument("--tunings", nargs="+", choices=TUNINGS["TRL"], help="the settings that tuned tries")
    args = parser.parse_args()
    if (args.shape == "text" or args.tunings) and args.peers != ["TRL"]:
        parser.error("--shape text and --tunings need --peers TRL")
    report({name: list(parts[name](args)) for name in args.only}, as_json=args.json)


if __name__ == "__main__":
    main()
