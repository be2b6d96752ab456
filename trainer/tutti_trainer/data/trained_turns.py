"""Labels a chat by Axolotl's roles_to_train, train_on_eos and train_on_inputs: each turn's words, but no header."""

from tutti_trainer.data.chat.chat_template import PLACEHOLDER, ChatTemplate, Span
from tutti_trainer.data.chat.messages import TRAINS, role_of
from tutti_trainer.data.notes import Note
from tutti_trainer.data.shapes import Chat, SkippedRowError
from tutti_trainer.data.turns import agreeing
from tutti_trainer.spec.config import Conversion

_EVERY_ROLE = "*"
_NO_TURN = Note("rows skipped because no turn has a role of roles_to_train")


def applies(how: Conversion) -> bool:
    """Whether anything else trains than each answer with its stop token."""
    return _roles(how) != {"assistant"} or bool(how.trained_stops)


def _roles(how: Conversion) -> set[str]:
    """Under the names that messages get, where gpt is the assistant."""
    return {role_of({"role": role}) or role for role in how.trained_roles or ["assistant"]}


def label(template: ChatTemplate, chat: Chat, how: Conversion) -> tuple[str, list[Span]]:
    """The whole chat as one text, and what trains of it."""
    messages, roles = [template.fit(message, set()) for message in chat.messages], _roles(how)
    text = template.render(messages, chat.template_args) + template.closing
    spans, stops = [], []
    for number, message in enumerate(chat.messages):
        # Swapping a turn's words for a placeholder shows where they lie.
        swapped = [*messages[:number], {"role": message["role"], "content": PLACEHOLDER}, *messages[number + 1 :]]
        other = template.attempt(swapped, chat.template_args) + template.closing
        before, found, after = other.partition(PLACEHOLDER)
        if not found:
            continue
        start = agreeing(before, text)
        end = max(start, len(text) - agreeing(after[::-1], text[::-1]))
        trains = message.get(TRAINS, _EVERY_ROLE in roles or message["role"] in roles)
        if trains and start < end:
            spans.append((start, end))
        stop = template.special.search(text, end)
        ends_turn = stop and not text[end : stop.start()].strip() and _is_stop(template, stop.group(), message)
        if stop and ends_turn and (trains or how.trained_stops == "all"):
            stops.append(stop.span())
    if not spans:
        raise SkippedRowError(_NO_TURN)
    return text, sorted(spans + {"none": [], "last": stops[-1:]}.get(how.trained_stops, stops))


def _is_stop(template: ChatTemplate, token: str, message: dict[str, object]) -> bool:
    """A question may end in a marker such as [/INST], which the model never writes."""
    return token == template.terminator or message["role"] == "assistant"
