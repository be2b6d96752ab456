"""The teacher of a distilled model, as one more model that `tutti eval` asks."""

from dataclasses import asdict, replace
from typing import Any

from tutti_trainer.data.chat.answer import Answer
from tutti_trainer.data.labeller import RowFormats
from tutti_trainer.evaluation.candidates import Candidate
from tutti_trainer.evaluation.questions import Question
from tutti_trainer.model import teacher as teachers
from tutti_trainer.spec import events

NAME = "teacher"
_UNPLACED = "./"


def candidate(student: Candidate, run: dict[str, Any], formats: RowFormats) -> Candidate | None:
    """`run` is the student's part of the request. The teacher reads rows as the student does, in its own template."""
    teacher, own = student.recipe.objective.teacher, student.recipe.model
    if not (teacher and student.has_record):
        return None
    if not teacher.address and (not teacher.name or teacher.name.startswith(_UNPLACED)):
        events.notice(f"the teacher of {student.name} is not asked; to compare with it, name its folder or URL too")
        return None
    asked = {"system_prompt": own.system_prompt, "chat_template_kwargs": own.chat_template_kwargs}
    model = asdict(replace(teachers.as_model(teacher), **asked))  # type: ignore[arg-type]
    recipe = run["recipe"] | {"model": model, "output": run["recipe"]["output"] | {"model_dir": ""}}
    served = {"url": teacher.address, "model": teacher.served, "key_variable": teachers.KEY_VARIABLE, "content": ""}
    unknown = dict.fromkeys(("no_record", "no_rows", "no_base"), True)
    return Candidate(run | unknown | {"name": NAME, "recipe": recipe, "endpoint": teacher.address and served}, formats)


def as_references(questions: list[Question], answers: list[Answer]) -> list[Question]:
    """For rows that only ask. The student is then scored by how far it agrees with its teacher."""
    pairs = zip(questions, answers, strict=True)
    return [replace(question, expected=answer.said.strip()) for question, answer in pairs]
