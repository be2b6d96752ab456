"""Labels a chat by Axolotl's roles_to_train, train_on_eos and train_on_inputs: each turn's words, but no header."""

from tutti_trainer.data.chat.chat_template import PLACEHOLDER, ChatTemplate, Span
from tutti_trainer.data.chat.messages import TRAINS
from tutti_trainer.data.shapes import Chat
from tutti_trainer.data.turns import agreeing
from tutti_trainer.spec.config import Conversion

EVERY_ROLE = "*"


def label(template: ChatTemplate, chat: Chat, how: Conversion) -> tuple[str, list[Span]]:
    """The whole chat as one text, and what trains of it."""
    messages, roles = [template.fit(message, set()) for message in chat.messages], how.trained_roles or []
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
        trains = message.get(TRAINS, EVERY_ROLE in roles or message["role"] in roles)
        if trains and start < end:
            spans.append((start, end))
        stop = template.special.search(text, end)
        ends_turn = stop and not text[end : stop.start()].strip() and _is_stop(template, stop.group(), message)
        if stop and ends_turn and (trains or how.trained_stops == "all"):
            stops.append(stop.span())
    return text, sorted(spans + {"none": [], "last": stops[-1:]}.get(how.trained_stops, stops))


def _is_stop(template: ChatTemplate, token: str, message: dict[str, object]) -> bool:
    """A question may end in a marker such as [/INST], which the model never writes."""
    return token == template.terminator or message["role"] == "assistant"
