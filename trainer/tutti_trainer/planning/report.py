"""Answers `tutti check` and `tutti run`, which start this with any Python at hand (internal/check/planner.go)."""

import json
import sys
from dataclasses import replace
from typing import Any

from tutti_trainer.planning import advice, cards, degrees, host, layouts, model_config, needs, speed
from tutti_trainer.planning.setting import Hardware, Rows, Setting
from tutti_trainer.planning.shape import Shape
from tutti_trainer.spec import config
from tutti_trainer.spec.errors import InputError

# A layout and the sizes that follow from it need some card, where none is known.
_ASSUMED_MEMORY = 80 << 30


def answer(request: dict[str, Any]) -> dict[str, Any]:
    recipe, hardware = config.parse(request["recipe"]), Hardware(**request["hardware"])
    rows, configs, name = Rows(**request["rows"]), request["configs"], recipe.model.name
    findings: list[dict[str, str]] = []

    def read(model: str, otherwise: str) -> Shape | None:
        try:
            if not configs[model]["text"]:
                raise model_config.UnreadableError(configs[model]["error"] or "its config.json is empty")
            return model_config.read(json.loads(configs[model]["text"]))
        except (model_config.UnreadableError, ValueError) as error:
            findings.append(_finding("no-estimate", "note", f"{otherwise}: {error}"))
            return None

    shape = read(name, f"no memory estimate for {name}")
    try:
        degrees.check(recipe, shape, hardware.ranks)
    except InputError as error:
        return {"refusal": f"{error.message}. {error.hint}"}
    if not shape:
        return {"findings": findings}
    other_models = needs.of(recipe, rows.objective).other_models
    if unread := [other for other in other_models if other not in configs]:
        return {"unread": unread}
    others = [read(other, f"each rank also holds {other}, which the estimate leaves out") for other in other_models]
    limits = (hardware.memory or cards.memory(hardware.card), recipe.kernels.max_gpu_memory * hardware.gpu)
    available = min(filter(None, limits), default=0)
    hardware = replace(hardware, memory=available or (_ASSUMED_MEMORY if hardware.gpu else 1 << 60))
    setting = Setting(recipe, shape, hardware, rows, tuple(filter(None, others)))
    report = _report(setting, request["enable_lora"], known=bool(available))
    return report | {"findings": findings + report["findings"]}


def _finding(rule: str, severity: str, message: str) -> dict[str, str]:
    return {"rule": rule, "severity": severity, "message": message}


def _report(s: Setting, enable_lora: str, *, known: bool) -> dict[str, Any]:
    """`known` says that the device's memory is."""
    choice = layouts.choose(s)
    estimate, fits = choice.estimate, layouts.fits(choice.estimate)
    memory: dict[str, Any] = {
        "device": "gpu" if s.hardware.gpu else "cpu",
        "ranks": s.hardware.ranks,
        "parameters": s.shape.parameters,
        "trained_parameters": round(estimate.state.whole.trained),
        "micro_batch_tokens": estimate.micro_batch.tokens,
        "parts_bytes": vars(estimate.parts),
        "peak_bytes": estimate.parts.total,
        "host_bytes": host.memory_bytes(estimate),
        "disk_bytes": host.disk_bytes(estimate),
        "checkpoint_bytes": host.checkpoint_bytes(estimate),
        "suggestions": advice.suggestions(s, enable_lora) if known and not fits else [],
    }
    findings = [_finding(rule, "warning", message) for rule, message in advice.waste(s)] if known else []
    if known:
        memory |= {"available_bytes": s.hardware.memory, "fits": fits}
    if 0 < s.hardware.host_memory < memory["host_bytes"] and s.hardware.gpu:
        sizes = (
            f"about {layouts.size(memory['host_bytes'])} of host memory, and has {layouts.size(s.hardware.host_memory)}"
        )
        findings.append(_finding("host-memory", "warning", f"a node needs {sizes}"))
    if 0 < s.base.positions < s.recipe.data.max_length:
        context = (
            f"the model's context is {s.base.positions} tokens, shorter than max_length {s.recipe.data.max_length}"
        )
        findings.append(_finding("short-context", "warning", f"{context}, so no row is taken to be longer"))
    if s.hardware.card and s.hardware.gpu and not cards.find(s.hardware.card):
        message = f"no hours are given for {s.hardware.card}, but only for {', '.join(cards.NAMES)}"
        findings.append(_finding("no-hours", "note", message))
    return {
        "memory": memory,
        "layout": layouts.describe(choice),
        "hours": speed.hours(estimate),
        "findings": findings,
        "fits": fits,
        "fits_short_rows": fits or _fits_short_rows(s),
    }


def _fits_short_rows(s: Setting) -> bool:
    """Rows that have not been read may be far shorter than max_length."""
    short = replace(
        s, rows=replace(s.rows, longest=1), recipe=replace(s.recipe, data=replace(s.recipe.data, packing=False))
    )
    return any(map(layouts.fits, layouts.candidates(short, frugal=True)))


def main() -> None:
    print(json.dumps(answer(json.load(sys.stdin))))
