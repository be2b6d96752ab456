"""Runs tasks of lm-evaluation-harness on a loaded model."""

from typing import Any

from tutti_trainer.spec.errors import InputError

_Z = 1.959964


def load(tasks: list[str]) -> Any:
    """Finds a wrong name before any model is loaded."""
    from lm_eval.tasks import TaskManager

    named = [task for task in tasks if not task.endswith((".yaml", ".yml"))]
    manager = TaskManager(include_defaults=bool(named))
    if unknown := [task for task in named if task not in manager.all_tasks]:
        raise InputError(f"lm-evaluation-harness has no task {unknown[0]}", "Name one of its tasks, or a YAML file.")
    return manager


def run(
    manager: Any, tasks: list[str], model: Any, tokenizer: Any, rows: int, *, is_sharded: bool
) -> dict[str, dict[str, float]]:
    """Returns each TASK/METRIC, with an interval from the harness's standard error."""
    import lm_eval
    from lm_eval.models.huggingface import HFLM

    # The harness finds its size by running out of memory, which would leave the other ranks in a collective.
    size = "auto" if model.device.type == "cuda" and not is_sharded else 8
    wrapped = HFLM(model, tokenizer=tokenizer, batch_size=size)
    output = lm_eval.simple_evaluate(
        wrapped,
        tasks=tasks,
        task_manager=manager,
        apply_chat_template=bool(tokenizer.chat_template),
        fewshot_as_multiturn=bool(tokenizer.chat_template),
        limit=rows or None,
        log_samples=False,
    )
    metrics = {}
    for task, results in output["results"].items():
        for key, value in results.items():
            name, comma, chosen = key.partition(",")
            if comma and not name.endswith("_stderr") and isinstance(value, int | float):
                error = results.get(f"{name}_stderr,{chosen}")
                half = _Z * error if isinstance(error, float) and error == error else 0
                label = f"{task}/{name}" + ("" if chosen == "none" else f"/{chosen}")
                count = output["n-samples"].get(task, {}).get("effective", 0)
                metrics[label] = {"value": float(value), "low": value - half, "high": value + half, "rows": count}
    return metrics
