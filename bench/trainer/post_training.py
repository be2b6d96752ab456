"""Times DPO, GRPO and distillation beside TRL's trainers, in turns."""

import itertools
import json
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import workload
from compare import in_turns, levels, ratios, require_same_work
from figures import Figure, report
from sides import measure

_PAIRS, _TRIAL_STEPS = 4, 3
_REWARD = f"{Path(__file__).with_name('reward.py')}:uneven"
_ONE_BY_ONE = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": _PAIRS}
_TUNINGS: dict[str, dict[str, Any]] = {
    "micro-batch 1": _ONE_BY_ONE,
    "micro-batch 2": {"per_device_train_batch_size": 2, "gradient_accumulation_steps": _PAIRS // 2},
    "micro-batch 1, padding-free": _ONE_BY_ONE | {"padding_free": True},
}


def _written(folder: str, rows: list[dict[str, Any]]) -> str:
    path = Path(folder, "rows.jsonl")
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def dpo(args: Namespace, folder: str) -> Iterator[Figure]:
    rows = workload.read_rows(args.data, _PAIRS * args.steps + 1)
    pairs = [
        {"prompt": row["prompt"], "chosen": row["completion"], "rejected": other["completion"]}
        for row, other in itertools.pairwise(rows)
    ]
    keys: dict[str, Any] = {"dataset_name": _written(folder, pairs), "tutti": {"objective": "dpo"}}
    run = partial(measure, data=args.data, steps=args.steps, threads=args.threads, **keys)
    tried = {name: run(side="TRL", steps=_TRIAL_STEPS, **own).tokens_per_second for name, own in _TUNINGS.items()}
    yield from (Figure(f"trial of TRL, {name}: tokens/s", [speed]) for name, speed in tried.items())
    best = max(tried, key=tried.__getitem__)
    sides = {side: partial(run, side, per_device_train_batch_size=_PAIRS) for side in ("tutti", "TRL")}
    runs = in_turns(args.repeats, sides | {f"TRL, {best}": partial(run, "TRL", **_TUNINGS[best])})
    require_same_work(runs["tutti"][0], runs["TRL"][0])
    yield from levels(runs)
    for side, aim in {"TRL": 2, f"TRL, {best}": 1.4}.items():
        yield Figure(f"speed / {side}", ratios(runs, "tutti", side), at_least=aim)
        yield Figure(f"memory / {side}", ratios(runs, "tutti", side, "peak_mib"), at_most=1)


def grpo(args: Namespace, folder: str) -> Iterator[Figure]:
    prompts = [{"prompt": row["prompt"]} for row in workload.read_rows(args.data, args.steps)]
    keys: dict[str, Any] = {"dataset_name": _written(folder, prompts), "tutti": {"objective": "grpo"}}
    keys |= {"reward_funcs": [_REWARD], "max_completion_length": args.tokens, "shuffle_dataset": False}
    return _sampling(args, keys, aim=1.5)


def distill(args: Namespace, folder: str) -> Iterator[Figure]:
    prompts = [{"prompt": row["prompt"]} for row in workload.read_rows(args.data, workload.BATCH * args.steps)]
    keys: dict[str, Any] = {"dataset_name": _written(folder, prompts), "tutti": {"objective": "distill"}}
    keys |= {"teacher_model_name_or_path": args.teacher, "max_completion_length": args.tokens, "shuffle_dataset": False}
    return _sampling(args, keys, aim=2)


def _sampling(args: Namespace, keys: dict[str, Any], *, aim: float) -> Iterator[Figure]:
    run = partial(measure, data=args.data, steps=args.steps, threads=args.threads, **keys)
    runs = in_turns(args.repeats, {side: partial(run, side) for side in ("tutti", "TRL")})
    if abs(sum(runs["tutti"][0].step_tokens) / sum(runs["TRL"][0].step_tokens) - 1) > 0.05:
        sys.exit(f"the two sides sampled completions of unlike lengths:\n{runs}")
    yield from levels(runs)
    yield Figure("speed / TRL's", ratios(runs, "tutti", "TRL"), at_least=aim)
    yield Figure("memory / TRL's", ratios(runs, "tutti", "TRL", "peak_mib"), at_most=1)


def main() -> None:
    parts = {part.__name__: part for part in (dpo, grpo, distill)}
    parser = workload.parser(__doc__)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=64, help="the most in a sampled completion")
    parser.add_argument("--teacher", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report({name: list(parts[name](args, folder)) for name in args.only}, as_json=args.json)


if __name__ == "__main__":
    main()
