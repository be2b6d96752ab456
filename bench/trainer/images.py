"""Times two epochs on images beside TRL's trainer, in turns. Both leave the tower frozen, and take one tile."""

import json
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import workload
from compare import in_turns, ratios, require_same_work
from figures import Figure, report
from sides import measure

_BATCH, _EPOCHS = 4, 2
_ONE_BY_ONE = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": _BATCH}
_TUNINGS: dict[str, dict[str, Any]] = {
    "micro-batch 1": _ONE_BY_ONE,
    "micro-batch 1, plain loss": _ONE_BY_ONE | {"loss_type": "nll"},
    "micro-batch 1, plain loss, a loading process": _ONE_BY_ONE | {"loss_type": "nll", "dataloader_num_workers": 1},
}


def _written(folder: str, count: int) -> str:
    """JPEGs of a photograph's size, with a short question and a caption's worth of answer."""
    rng, lines = np.random.default_rng(0), []
    for number in range(count):
        picture = Image.fromarray(rng.integers(0, 256, (48, 64, 3), np.uint8)).resize((1024, 768))
        picture.save(path := Path(folder, f"{number}.jpg"))
        prompt = [{"role": "user", "content": "Describe this picture."}]
        answer = f"This is picture number {number}. It shows soft patches of many colours, in no order."
        row = {"prompt": prompt, "completion": [{"role": "assistant", "content": answer}], "images": [str(path)]}
        lines.append(json.dumps(row) + "\n")
    Path(folder, "rows.jsonl").write_text("".join(lines))
    return str(Path(folder, "rows.jsonl"))


def two_epochs(args: Namespace, folder: str) -> Iterator[Figure]:
    keys: dict[str, Any] = {
        "model_name_or_path": args.model,
        "dataset_name": _written(folder, _BATCH * args.steps),
        "image_max_pixels": args.tile**2,
        # In TRL, all-linear would reach the tower too.
        "lora_target_modules": r".*text_model.*_proj",
        "per_device_train_batch_size": _BATCH,
    }

    def run(side: str, steps: int = _EPOCHS * args.steps, **own: Any) -> Any:
        return measure(side, args.data, steps, args.threads, **keys | own)

    best = args.tuning
    if not best:
        tried = {name: run("TRL", 2, **own).tokens_per_second for name, own in _TUNINGS.items()}
        yield from (Figure(f"trial of TRL, {name}: tokens/s", [speed]) for name, speed in tried.items())
        best = max(tried, key=tried.__getitem__)
    sides = {side: partial(run, side) for side in ("tutti", "TRL")}
    runs = in_turns(args.repeats, sides | {f"TRL, {best}": partial(run, "TRL", **_TUNINGS[best])})
    require_same_work(runs["tutti"][0], runs["TRL"][0])
    # The first step counts here: leaving it out would leave out more of tutti's work than of TRL's.
    for side, measured in runs.items():
        yield Figure(f"{side}: seconds", [each.seconds_of_all_steps for each in measured])
        yield Figure(f"{side}: peak MiB", [each.peak_mib for each in measured])
    for side, aim in {"TRL": 2, f"TRL, {best}": 1.5}.items():
        yield Figure(f"speed / {side}", ratios(runs, side, "tutti", "seconds_of_all_steps"), at_least=aim)
        yield Figure(f"memory / {side}", ratios(runs, "tutti", side, "peak_mib"), at_most=1)


def main() -> None:
    parser = workload.parser(__doc__)
    parser.add_argument("--steps", type=int, default=4, help="in each epoch")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--tile", type=int, default=512, help="the side of the model's tiles, in pixels")
    parser.add_argument("--tuning", choices=_TUNINGS, help="TRL's best setting, which spares the trials")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report({"images": list(two_epochs(args, folder))}, as_json=args.json)


if __name__ == "__main__":
    main()
