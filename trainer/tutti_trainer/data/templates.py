"""Chat templates that prompt a model in the format of rows that were not chats."""

import json
import re

from tutti_trainer.data.formatter import Formatter
from tutti_trainer.protocol.errors import InputError

# For base models without a template. It needs no new tokens.
PLAIN_CHAT = (
    "{% for message in messages %}"
    "{{ '### ' + message['role'] | capitalize + ':\\n' + message['content'] }}"
    "{% if message['role'] == 'assistant' %}{{ eos_token }}{% endif %}"
    "{% if not loop.last or add_generation_prompt %}{{ '\\n\\n' }}{% endif %}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '### Assistant:\\n' }}{% endif %}"
)

_SLOT = re.compile("\ue000[^\ue001]*\ue001")


def literal(text: str) -> str:
    """Jinja that prints `text` as it is."""
    return "{{ " + json.dumps(text, ensure_ascii=False) + " }}" if text else ""


def framed(bos: str, opening: str, between: str, closing: str) -> str:
    """A template for `opening` question `between` answer `closing`."""
    # In training a last space was part of the answer's first token, so a prompt must not end with it.
    cue = between.rstrip(" ")
    return (
        f"{literal(bos)}{{% for message in messages %}}"
        "{% if message['role'] == 'assistant' %}"
        f"{literal(between[len(cue) :])}{{{{ message['content'] }}}}{literal(closing)}"
        "{% elif message['role'] == 'system' %}{{ message['content'] + '\\n\\n' }}"
        f"{{% else %}}{literal(opening)}{{{{ message['content'] }}}}{literal(cue)}"
        "{% endif %}{% endfor %}"
    )


def frame_of(formatter: Formatter, row: dict[str, object], marker: str) -> tuple[str, str] | None:
    """The fixed text before the question and before the answer, if the formatter has that form."""
    try:
        text = formatter.render({name: f"\ue000{name}\ue001" for name in row})
    except InputError:
        return None
    slots = list(_SLOT.finditer(text))
    if len(slots) < 2:
        return None
    end = slots[-1].start()
    if marker and (at := text.rfind(marker)) >= slots[0].end():
        end = at + len(marker)
        # Spacing between the marker and the answer belongs to the prompt.
        following = next((slot.start() for slot in slots if slot.start() >= end), end)
        end = following if not text[end:following].strip() else end
    return text[: slots[0].start()], _SLOT.sub("", text[slots[0].end() : end])
