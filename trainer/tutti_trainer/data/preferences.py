"""Rewrites rows of preferences, and rows that only ask, as prompts with completions, which the SFT code can read.

The shapes are those of TRL, LLaMA-Factory, Axolotl and ms-swift. Runs that were stored without `as_served` left out
`history`, and took a prompt and its answers as they stood.
"""

import json
from typing import Any, NamedTuple

from tutti_trainer.data.chat import messages
from tutti_trainer.data.chat.messages import role_of
from tutti_trainer.data.notes import Note
from tutti_trainer.data.row import column_key
from tutti_trainer.data.shapes import LABELS, MESSAGES_AS_TEXT, history_turns, spaced
from tutti_trainer.data.turns import agreeing
from tutti_trainer.spec.errors import InputError

Fields = dict[str, Any]

CHATS = ("conversations", "messages")
# Columns that hold a question, which becomes the user's turn.
QUESTIONS = ("question", "instruction", "problem", "query")
ANSWERS = ("completion", "response", "output", "answer")
CHOSEN = ("chosen", "chosen_response", "chosen_messages")
REJECTED = ("rejected", "rejected_response", "rejected_messages")
# In the order in which they are taken for the right answer to a prompt.
REFERENCES = ("solution", "answer", "completion", "response", "output", "ground_truth", "reference")

_REPEATED = Note(
    "rows whose answers repeat the prompt, which is read once and not scored",
    change="a prompt that the answers repeat is now read once",
)
_SPACED = Note("", change="a space now parts the column input from a preferred answer")
_HISTORY = Note("", change="the column history now reaches preferences and prompts")


class NoAnswerError(InputError):
    pass


class Sides(NamedTuple):
    """Each is a row of its own. An `inferred` prompt is only the text that both begin with, and may end in a word."""

    chosen: Fields
    rejected: Fields
    inferred: bool = False


def keyed(fields: Fields) -> Fields:
    return {column_key(name): value for name, value in fields.items()}


def _columns(fields: Fields, as_served: bool) -> Fields:
    return {name: value for name, value in keyed(fields).items() if as_served or name != "history"}


def is_pair(fields: Fields) -> bool:
    return not keyed(fields).keys().isdisjoint((*CHOSEN, *REJECTED))


def given_label(fields: Fields) -> Any:
    columns = keyed(fields)
    return next((columns[name] for name in LABELS if name in columns), None)


def label_of(value: object) -> bool | None:
    spelt = str(value).strip().lower().removesuffix(".0")
    return {"true": True, "1": True, "false": False, "0": False}.get(spelt)


def decoded(value: Any, *, is_chat: bool = False) -> Any:
    """Text stays text. One message, or messages written as JSON, become a list."""
    if isinstance(value, str) and (is_chat or MESSAGES_AS_TEXT.match(value)):
        try:
            return json.loads(value)
        except ValueError:
            return value
    return [value] if isinstance(value, dict) else value


def _take(fields: Fields, names: tuple[str, ...]) -> Any:
    """Removes the first of these columns that holds something."""
    name = next((name for name in names if fields.get(name) is not None), "")
    return decoded(fields.pop(name), is_chat=name in CHATS) if name else None


def _user(text: str) -> list[Any]:
    return [{"role": "user", "content": text}]


def _take_prompt(fields: Fields, notes: set[Note]) -> Any:
    """Removes the columns that it uses. A question without the name prompt is a user's turn, as in SFT."""
    if (prompt := _take(fields, ("prompt", *CHATS))) is not None:
        return prompt
    for name in QUESTIONS:
        if isinstance(fields.get(name), str):
            parts = (fields.pop(name), fields.pop("input", None))
            if earlier := history_turns(fields.pop("history", None)):
                notes.add(_HISTORY)
            return earlier + _user("\n".join(str(part) for part in parts if part))
    return fields.pop("input", None)


def _take_exchange(fields: Fields, notes: set[Note]) -> tuple[Any, Any]:
    """The prompt and the answer of a row in one of SFT's shapes. A chat's answer is its last turn."""
    is_exchange = fields.get("completion") is None and fields.get("response") is not None
    has_chat = fields.get("completion") is None and any(fields.get(name) for name in CHATS)
    if has_chat and isinstance(chat := _take(dict(fields), CHATS), list) and chat and role_of(chat[-1]) == "assistant":
        _take(fields, CHATS)
        return chat[:-1], chat[-1:]
    prompt = _take_prompt(fields, notes)
    return _user(prompt) if is_exchange and isinstance(prompt, str) else prompt, _take(fields, ANSWERS)


def joined(rest: Fields, prompt: Any, answer: Any) -> Fields:
    """If either is a chat, so is the other."""
    if isinstance(prompt, list) and isinstance(answer, str):
        answer = [{"role": "assistant", "content": answer}]
    if isinstance(answer, list) and isinstance(prompt, str):
        prompt = _user(prompt)
    return {**rest, "prompt": prompt, "completion": answer}


def sides(original: Fields, notes: set[Note], *, as_served: bool) -> Sides:
    rest = _columns(original, as_served)
    is_input = _is_input(rest)
    is_swifts = rest.keys().isdisjoint(CHOSEN) and not rest.keys().isdisjoint(REJECTED[1:])
    if is_swifts and rest.get("rejected_messages") is not None and _asks(decoded(rest["rejected_messages"])):
        prompt, chosen = None, _take(rest, CHATS)
    elif is_swifts:
        prompt, chosen = _take_exchange(rest, notes)
    else:
        chosen, prompt = _take(rest, CHOSEN), _take_prompt(rest, notes)
    rejected, rejected_tools = _take(rest, REJECTED), rest.pop("rejected_tools", None)
    if is_swifts and chosen is None:
        raise InputError("the row has no chosen answer", "End its messages with the assistant's, or add a response.")
    for name, answer in (("chosen", chosen), ("rejected", rejected)):
        if not isinstance(answer, str | list):
            found = "missing" if answer is None else "neither text nor messages"
            raise InputError(f"the field {name!r} is {found}", "Each row needs a chosen and a rejected answer.")
    # A call and a refusal in words may well be the two answers to one prompt.
    if type(chosen) is not type(rejected) and (prompt is None or _asks(chosen) or _asks(rejected)):
        raise InputError("one of chosen and rejected is text, and the other messages")
    if isinstance(prompt, str) and type(chosen) is not type(rejected):
        prompt = _user(prompt)
    inferred = prompt is None and isinstance(chosen, str)
    if prompt is None or _asks(chosen):
        # UltraFeedback has the chosen chat there once more.
        rest.pop("messages", None)
    if as_served or prompt is None or (isinstance(prompt, str) and _asks(chosen)):
        prompt, (chosen, rejected) = _apart(prompt, [chosen, rejected], notes, is_input)
    if not prompt and (inferred or isinstance(chosen, list)):
        raise InputError("the row has no prompt, and its two answers do not begin alike", "Add a column prompt.")
    own = rest | {"tools": rejected_tools} if rejected_tools else rest
    return Sides(joined(rest, prompt, chosen), joined(own, prompt, rejected), inferred)


def labelled(original: Fields, notes: set[Note], *, as_served: bool) -> Fields:
    """A KTO row without its label."""
    rest = {name: value for name, value in _columns(original, as_served).items() if name not in LABELS}
    is_input = _is_input(rest)
    prompt, answer = _take_exchange(rest, notes)
    if answer is None:
        hint = "KTO takes a label beside a prompt and a completion, or beside messages that end in an answer; or pairs."
        raise NoAnswerError("the field 'completion' is missing", hint)
    if as_served and prompt is not None:
        prompt, (answer,) = _apart(prompt, [answer], notes, is_input)
    return joined(rest, prompt, answer)


def _is_input(fields: Fields) -> bool:
    """Whether the prompt is the column `input`, after which SFT puts a space."""
    return fields.keys().isdisjoint(("prompt", *CHATS, *QUESTIONS))


def _asks(answer: Any) -> bool:
    """Whether an answer is a whole chat, which begins with its own question."""
    return isinstance(answer, list) and [role_of(turn) for turn in _after_system(answer)[:1]] == ["user"]


def _after_system(turns: list[Any]) -> list[Any]:
    return turns[1:] if turns and role_of(turns[0]) in ("system", "developer") else turns


def _same(one: Any, other: Any) -> bool:
    """Two columns may spell one turn differently."""
    return bool(one == other or messages.read([one], "", True, set()) == messages.read([other], "", True, set()))


def _begins_with(turns: list[Any], start: list[Any]) -> bool:
    return len(start) <= len(turns) and all(map(_same, turns, start))


def _apart(prompt: Any, answers: list[Any], notes: set[Note], is_input: bool) -> tuple[Any, list[Any]]:
    """The prompt and its answers, with nothing of the prompt left in them."""
    if isinstance(prompt, str) and all(isinstance(answer, str) for answer in answers):
        if prompt.strip() and all(answer.startswith(prompt) and answer != prompt for answer in answers):
            notes.add(_REPEATED)
            return prompt, [answer[len(prompt) :] for answer in answers]
        if is_input:
            notes.add(_SPACED)
        return prompt, [spaced(prompt, answer) for answer in answers] if is_input else answers
    if prompt is not None and not all(map(_asks, answers)):
        return prompt, answers
    start = _common_start(answers)
    shared, answers = answers[0][:start], [answer[start:] for answer in answers]
    if not isinstance(prompt, list):
        return shared, answers
    # The chats repeat the prompt from its first question on, or from a later one, or they go on after it.
    own, asked = _after_system(shared), _after_system(prompt)
    if asked and _begins_with(own + answers[0], asked):
        kept = prompt[: len(prompt) - len(asked)] if len(own) == len(shared) else []
    else:
        kept = prompt[: next((n for n in range(len(prompt)) if _begins_with(shared, prompt[n:])), len(prompt))]
    if len(kept) < len(prompt):
        notes.add(_REPEATED._replace(what=""))
    return kept + shared, answers


def _common_start(answers: list[Any]) -> int:
    """Each keeps something of its own, and in text the space before it."""
    first, last = answers[0], answers[-1]
    most = max(0, min(len(first), len(last)) - 1)
    if isinstance(first, list):
        return next((number for number in range(most) if not _same(first[number], last[number])), most)
    start = min(agreeing(first, last), most)
    return start - (first[start - 1 : start] == " ")


def asking(original: Fields, *, as_served: bool) -> tuple[Any, Fields]:
    """A GRPO row's prompt, and the columns that say how to render it. A chat's closing answer is left out."""
    rest = _columns(original, as_served)
    prompt = _take_prompt(rest, set())
    if not isinstance(prompt, str | list):
        raise InputError(f"the field 'prompt' is {'missing' if prompt is None else 'neither text nor messages'}")
    if isinstance(prompt, list) and prompt and role_of(prompt[-1]) == "assistant":
        if "prompt" in keyed(original):
            raise InputError("the prompt ends with the assistant's turn", "End it with the user's.")
        prompt = prompt[:-1]
    kept = ("system", "tools", "functions", "chat_template_kwargs", *messages.MEDIA_KEYS)
    return prompt, {name: value for name, value in rest.items() if name in kept}


def reference_of(original: Fields) -> str | None:
    """The right answer to a GRPO row, if it has one."""
    fields = keyed(original)
    value = next((fields[name] for name in (*REFERENCES, *CHATS) if fields.get(name) not in (None, "")), None)
    if isinstance(turns := decoded(value), list) and turns and role_of(turns[-1]):
        last = messages.read(turns[-1:], "the reference", True, set())[-1]
        return last["content"] or None if last["role"] == "assistant" else None
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=str)
