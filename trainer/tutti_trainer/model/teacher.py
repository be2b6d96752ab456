"""What can be known of a teacher before its weights load."""

import dataclasses
from collections.abc import Set
from typing import Any

from tutti_trainer.model import classifier, hub
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Model, Teacher
from tutti_trainer.spec.errors import InputError

KEY_VARIABLE = "TUTTI_TEACHER_API_KEY"
_OTHER_WAY = (
    "Choose a teacher of the student's family. Any other can teach by its answers: start it with `tutti serve`, and "
    "give that URL as teacher_model_name_or_path."
)


def as_model(teacher: Teacher) -> Model:
    unset: dict[str, Any] = dict.fromkeys(("tokenizer", "chat_template", "eos_token", "pad_token"), "")
    shared = {field.name for field in dataclasses.fields(Model)} & {field.name for field in dataclasses.fields(teacher)}
    return Model(**unset, **{name: getattr(teacher, name) for name in shared}, quantize_experts=teacher.bits == 4)


def checked_config(teacher: Teacher, tokenizer: Any, used: Set[int]) -> Any:
    """The teacher's config, if it reads the student's tokens as the student does. `used` are those in the rows.

    Equal sizes prove nothing. But releases of one family rename spare special tokens, which is harmless.
    """
    spec = as_model(teacher)
    config = hub.load_config(spec)
    if classifier.is_classifier(config):
        raise InputError(f"the teacher {spec.name} is a classifier", "Name a language model.")
    other = hub.load_tokenizer(spec)
    own, theirs = ({number: text for text, number in words.get_vocab().items()} for words in (tokenizer, other))
    special = tokenizer.added_tokens_decoder.keys() | other.added_tokens_decoder.keys()
    rows = config.get_text_config().vocab_size
    differing = [n for n in sorted({*own, *theirs}) if own.get(n) != theirs.get(n) or n >= rows]
    if (number := next((n for n in differing if n in used or n not in special), None)) is not None:
        mine, its = (repr(text) if text else "none" for text in (own.get(number), number < rows and theirs.get(number)))
        message = f"the vocabularies differ: token {number} is {mine} for the student, and {its} for {spec.name}"
        raise InputError(message, _OTHER_WAY)
    if unlike := [theirs[number] for number in differing if number in theirs and number < rows]:
        events.notice(
            f"the student lacks {len(unlike)} of the teacher's special tokens, such as {unlike[0]}, or has them under "
            "other numbers; no row has them, but the teacher may write them"
        )
    return config
