"""The columns that `tutti predict` adds to a row, and how training reads them.

The row's own columns stay as they were, with any reference answer. So what trains is in a column of its own.
"""

from collections.abc import Callable
from typing import Any

from tutti_trainer.data.chat import answer as answers
from tutti_trainer.data.chat.answer import Answer
from tutti_trainer.data.chat.messages import Message, with_image_parts
from tutti_trainer.data.formatter import Formatter
from tutti_trainer.data.images.sources import as_text
from tutti_trainer.data.notes import Note
from tutti_trainer.data.row import Row, column_key
from tutti_trainer.spec.config import SFT, Data, Objective

Fields = dict[str, Any]

TEXT, END, ROW = COLUMNS = "prediction", "prediction_end", "prediction_row"
# Marks a reshaped row that training skips.
UNFINISHED = "prediction_unfinished"
SKIPPED = Note("rows skipped because their prediction was cut, or never left its thought")


def columns(prompt: list[Message] | str, template_args: Fields, answer: Answer) -> Fields:
    """ROW has TRL's shape of a prompt with its completion, and is null for an answer that must not train."""
    completion = answer.written if isinstance(prompt, str) else [answer.message()]
    prompt = prompt if isinstance(prompt, str) else with_image_parts(prompt, as_text)
    variables = dict(template_args)
    optional = {"tools": variables.pop("tools", None), "chat_template_kwargs": variables}
    row = {"prompt": prompt, "completion": completion, **{name: value for name, value in optional.items() if value}}
    end = "stop" if answer.finished else "cut" if answer.cut else "thought"
    return {TEXT: answer.text, END: end, ROW: row if answer.finished else None}


def for_training(data: Data, objective: Objective) -> Callable[[Row], Row]:
    """Gives a predicted row the shape that the recipe reads. Objectives that learn from no answer get it as it is."""
    formatter = Formatter(data.template, "") if data.template else None
    text_field = column_key(data.text_field) or "text"

    def reshaped(row: Row) -> Row:
        if ROW not in row.fields or SFT not in objective.names():
            return row
        given = row.fields[ROW]
        if given and not _is_whole(given):
            return row._replace(problem=f"the field {ROW!r} is not as `tutti predict` wrote it")
        own = _as_edited(given, row.fields.get(TEXT)) if given else {"prompt": "", "completion": ""}
        if formatter:
            asked = {column_key(name): value for name, value in row.fields.items()}
            own = asked | {formatter.answer_column: row.fields.get(TEXT)}
        elif text_field != "text" or data.response_marker:
            own[text_field] = own.pop("prompt") + own.pop("completion")
        padded = frozenset(own) if ROW in row.padded else row.padded
        return row._replace(fields=own if given else own | {UNFINISHED: True}, padded=padded)

    return reshaped


def _is_whole(row: Any) -> bool:
    if not isinstance(row, dict):
        return False
    prompt, completion = row.get("prompt"), row.get("completion")
    if isinstance(prompt, list) and isinstance(completion, list) and completion:
        return isinstance(completion[0], dict)
    return isinstance(prompt, str) and isinstance(completion, str)


def _as_edited(row: Fields, text: Any) -> Fields:
    """A correction of the column TEXT counts, unless the answer has calls or a thought, which only ROW keeps apart."""
    completion = row["completion"]
    if not isinstance(text, str):
        return dict(row)
    if isinstance(completion, str):
        return row | {"completion": completion if completion.strip() == text else _indent_of(completion) + text}
    message = completion[0]
    said = answers.of_text(text).said
    if any(value for key, value in message.items() if key not in ("role", "content")):
        return dict(row)
    is_edited = said.strip() != str(message.get("content")).strip()
    return row | {"completion": [{"role": "assistant", "content": said}]} if is_edited else dict(row)


def _indent_of(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]
