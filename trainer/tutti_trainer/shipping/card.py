"""The model card: a record in words, under the header that the Hub reads."""

import re
from pathlib import Path
from typing import Any

import yaml

from tutti_trainer.checkpoint import finished

FILE = "README.md"
# For an output folder that has a README of the user's.
SPARE_FILE = "MODEL_CARD.md"
_WITH_HEAD = ("reward", "classify")
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
# internal/record/run/concerns.go has the same, for scores that come later.
_CONCERNS = {
    "forgot": "has forgotten: it fails general questions that its base model answered",
    "no better": "is no better than its base model on the held-out rows",
    "unproven": "is no better than its base model, as far as the rows that were scored can tell",
}


def name_in(folder: Path) -> str:
    is_users = (folder / FILE).exists() and FILE not in finished.files_of(folder)
    return SPARE_FILE if is_users else FILE


def name_among(files: list[str]) -> str:
    """The card's name in a finished result."""
    return SPARE_FILE if SPARE_FILE in files else FILE


def concerns(comparison: dict[str, Any]) -> list[str]:
    """The reasons not to ship a model that a run's closing comparison gives."""
    found = ["forgot" for forgetting in comparison.get("forgetting", []) if forgetting["forgot"]]
    for test in comparison.get("comparisons", []):
        if test["metric"] == comparison["metric"] and not (test["distinct"] and test["difference"] > 0):
            found.append("unproven" if test["difference"] > 0 else "no better")
    return found


def text(record: dict[str, Any]) -> str:
    warnings = [f"**This model {_CONCERNS[concern]}.**" for concern in record.get("concerns", [])]
    sections = [_header(record), _introduction(record), *warnings, _scores(record), _inputs(record), _training(record)]
    return "\n\n".join(filter(None, sections)) + "\n"


def _code(value: Any) -> str:
    """Keeps a user's name for something as text, in Markdown and in a terminal. internal/record/provenance does the
    same.
    """
    printable = "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in " ".join(str(value).split()))
    return "`" + printable.replace("`", "'").replace("|", r"\|") + "`"


def _table(head: tuple[str, ...], rows: list[tuple[Any, ...]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [head, ("---",) * len(head), *rows])


def _objective(record: dict[str, Any]) -> str:
    return str(record["data"].get("objective") or "sft")


def _header(record: dict[str, Any]) -> str:
    base = record["base_model"]
    on_hub = [entry for entry in record["inputs"] if _HUB_ID.fullmatch(entry["name"])]
    fields = {
        "base_model": base["name"] if _HUB_ID.fullmatch(base["name"]) else None,
        **{key: base.get(key) for key in ("license", "license_name", "license_link")},
        "datasets": sorted({entry["name"] for entry in on_hub if entry["role"] == "training data"}),
        "pipeline_tag": "text-classification" if _objective(record) in _WITH_HEAD else "text-generation",
        "tags": ["tutti", _objective(record)],
    }
    return f"---\n{yaml.safe_dump({key: value for key, value in fields.items() if value}, sort_keys=False)}---"


def _introduction(record: dict[str, Any]) -> str:
    base, lora = record["base_model"], record["recipe"]["lora"]
    method = f"a LoRA adapter of rank {lora['r']}" if lora else "the model's own weights"
    if earlier := record.get("included_adapters"):
        method = f"a LoRA adapter, which has {earlier} earlier {'ones' if earlier > 1 else 'one'} inside it,"
    license_name = base.get("license_name") or base["license"]
    terms = f"is under the licence {_code(license_name)}" if license_name else "states no licence in its card"
    return (
        f"# A fine-tune of {_code(base['name'].removeprefix('./'))}\n\n"
        f"tutti trained {method} with {_objective(record).upper()}, and finished on {record['created'][:10]}. "
        f"The base model {terms}. {_use(record)}\n\n"
        f"{_quantisation(record)}"
        "`provenance.json` has the whole recipe. `tutti run provenance.json` trains it again from the same inputs."
    )


def _use(record: dict[str, Any]) -> str:
    if _objective(record) not in _WITH_HEAD:
        return "Prompt this model with the chat template that comes with it."
    labels = record["data"].get("labels")
    outputs = f"Its outputs are {', '.join(map(_code, labels))}." if labels else "Its one output is the reward."
    arguments = f", `num_labels={len(labels or [0])}` and the tokenizer's `pad_token_id`"
    return (
        f"Load it with `AutoModelForSequenceClassification`{arguments if record['recipe']['lora'] else ''}. {outputs}"
    )


def _quantisation(record: dict[str, Any]) -> str:
    bits = record["recipe"]["model"]["bits"]
    return f"The base was quantised to {bits} bits. On other weights the adapter answers otherwise.\n\n" if bits else ""


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"


def _scores(record: dict[str, Any]) -> str:
    scores, rows = record.get("evaluation", {}), []
    if "eval_loss_after" in scores:
        rows.append(("Loss", _number(scores.get("eval_loss_before")), _number(scores["eval_loss_after"])))
    if headline := scores.get("headline"):
        rows.append((_code(headline["name"]), _number(headline.get("before")), _number(headline.get("after"))))
    for name, score in scores.get("tuned", {}).items():
        interval = f"{_number(score['low'])} to {_number(score['high'])}, on {score['rows']} rows"
        before = scores["base"].get(name, {}).get("value")
        rows.append((_code(name), _number(before), f"{_number(score['value'])} ({interval})"))
    if general := scores.get("general_questions"):
        rows.append((f"General questions right, of {general['questions']}", general["base"], general["tuned"]))
        if general.get("drift") is not None:
            rows.append(("Drift from the base model's answers to them", "", _number(general["drift"])))
    return "## Scores on held-out rows\n\n" + _table(("Metric", "Base model", "This model"), rows) if rows else ""


def _inputs(record: dict[str, Any]) -> str:
    rows = []
    for entry in record["inputs"]:
        kind = next(kind for kind in ("commit", "sha256", "fingerprint") if kind in entry)
        known = f"{kind} {_code(entry[kind])}" if entry[kind] else ""
        rows.append((entry["role"].capitalize(), _code(entry["name"].removeprefix("./")), known))
    return "## Inputs\n\n" + _table(("Input", "Name", "Identity"), rows)


def _training(record: dict[str, Any]) -> str:
    data, hardware = record["data"], record["hardware"]
    counts = {"Rows": "rows", "Tokens": "tokens", "Trained tokens": "trained_tokens", "Held-out rows": "eval_rows"}
    rows = [(title, f"{data[name]:,}") for title, name in counts.items() if name in data]
    rows.append(("Steps", f"{record['steps']:,}"))
    # A model that is made of a checkpoint may not know what it was trained with.
    if hardware:
        versions = (_code(f"{name} {version}") for name, version in record["versions"].items())
        rows += [("Ranks", f"{hardware['ranks']}, on {_code(hardware['name'])}"), ("Versions", ", ".join(versions))]
    return "## Training\n\n" + _table(("Figure", "Value"), rows)
