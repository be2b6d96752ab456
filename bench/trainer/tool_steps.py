"""Times a step of GRPO beside TRL's, with a tool that takes 0 to 2 seconds."""

import json
import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from importlib import resources
from pathlib import Path
from typing import Any

from transformers.utils import get_json_schema

import slow_tool
import workload
from figures import Figure, report
from sides import WARM_UP_STEPS, measure

_LOCKERS = range(100, 400)


def _question(locker: int) -> list[dict[str, Any]]:
    return [{"role": "user", "content": f"What is the code of locker {locker}?"}]


def _written(path: Path, rows: list[dict[str, Any]]) -> str:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def _chat(locker: int) -> dict[str, Any]:
    call, code = {"name": "look_up", "arguments": {"locker": locker}}, slow_tool.code_of(locker)
    turns = [
        {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": call}]},
        {"role": "tool", "name": "look_up", "content": str(code)},
        {"role": "assistant", "content": f"It is {code}."},
    ]
    return {"messages": _question(locker) + turns, "tools": [get_json_schema(slow_tool.look_up)]}


def caller(args: Namespace, folder: Path) -> str:
    """A model that calls the tool once and answers. TRL reads calls only under templates that it knows."""
    keys = {
        "model_name_or_path": args.model,
        "chat_template_path": str(resources.files("trl") / "chat_templates" / "qwen2_5.jinja"),
        "dataset_name": _written(folder / "chats.jsonl", list(map(_chat, _LOCKERS))),
        "output_dir": str(folder / "caller"),
        "assistant_only_loss": True,
        "dtype": "float32",
        "max_steps": args.start_steps,
        "per_device_train_batch_size": 2,
        "learning_rate": args.start_rate,
        "save_strategy": "no",
    }
    (folder / "caller.json").write_text(json.dumps(keys))
    command = [workload.TUTTI, "run", str(folder / "caller.json")]
    subprocess.run(command, env=workload.environment(folder, args.threads), stdout=sys.stderr, check=True)
    return str(folder / "caller")


def compare(args: Namespace, folder: Path) -> list[Figure]:
    keys: dict[str, Any] = {
        "model_name_or_path": caller(args, folder),
        "dataset_name": _written(folder / "prompts.jsonl", [{"prompt": _question(locker)} for locker in _LOCKERS]),
        "tutti": {"objective": "grpo"},
        "tools": [f"{slow_tool.__file__}:look_up"],
        "reward_funcs": [f"{slow_tool.__file__}:alternating"],
        "max_completion_length": 256,
        "max_tool_calling_iterations": 1,
        "temperature": 0.5,
        "learning_rate": 1e-6,
        "shuffle_dataset": False,
    }
    seconds: dict[str, list[float]] = {"tutti": [], "TRL": []}
    calls: dict[str, list[float]] = {"tutti": [], "TRL": []}
    for repeat in range(args.repeats):
        for side in list(seconds)[:: -1 if repeat % 2 else 1]:
            log = folder / "calls"
            log.write_text("")
            os.environ["BENCH_CALLS"] = str(log)
            run = measure(side, args.data, args.steps, args.threads, **keys)
            timed = run.step_tokens[WARM_UP_STEPS:]
            seconds[side].append(sum(timed) / run.tokens_per_second / len(timed))
            calls[side].append(len(log.read_text()) / args.steps / workload.BATCH)
    if min(map(min, calls.values())) < 0.8:
        sys.exit(f"too few rollouts called the tool; raise --start-steps. Calls for each rollout: {calls}")
    ratios = [theirs / ours for ours, theirs in zip(*seconds.values(), strict=True)]
    return [
        *(Figure(f"{side}: calls for each rollout", own) for side, own in calls.items()),
        *(Figure(f"{side}: seconds for a step", own) for side, own in seconds.items()),
        Figure("speed / TRL's", ratios, at_least=2),
    ]


def main() -> None:
    parser = workload.parser(__doc__)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--model", default=workload.MODEL)
    parser.add_argument("--start-steps", type=int, default=12, help="of SFT, which teaches the model to call")
    parser.add_argument("--start-rate", type=float, default=3e-4)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report({"tools": compare(args, Path(folder))}, as_json=args.json)


if __name__ == "__main__":
    main()
