"""Reads messages as OpenAI, Axolotl, LLaMA-Factory and others write them, into one form."""

import json
from collections.abc import Callable
from typing import Any

from tutti_trainer.data.chat import tools
from tutti_trainer.data.images import sources
from tutti_trainer.data.notes import Note
from tutti_trainer.data.row import column_key
from tutti_trainer.spec.errors import InputError

# A role and text as `content`; maybe `tool_calls`, a thought under REASONING, and a turn's own mark under TRAINS.
# IMAGES lists a source for each IMAGE in the content, or, for data/images/columns.py to fill in, None or a number.
Message = dict[str, Any]

REASONING = "reasoning_content"
REASONING_KEYS = (REASONING, "thinking", "reasoning")
TRAINS = "trains"
IMAGES = "images"
# Private-use characters, like PLACEHOLDER.
IMAGE = "\ue002\ue003"
# Stands where data/conversion.py has removed a mark that its config does not name.
IGNORED_MARK = "ignored_mark"
TEXT_AND_IMAGES_ONLY = "tutti trains on text and images only. Remove these rows, or what else is in them."
IMAGE_KEYS = (IMAGES, "image", "image_url")
MEDIA_KEYS = (*IMAGE_KEYS, "video", "videos", "audio", "audios")

_ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool", "developer", "function", "ipython")},
    **dict.fromkeys(("gpt", "bot", "model", "function_call", "tool_call"), "assistant"),
    **dict.fromkeys(("observation", "function_response", "tool_response"), "tool"),
    "human": "user",
}
MARKS = ("weight", "loss_weight", "loss", "train", "training", "masked")
_PARTIAL_MARKS = ("train_detail", "training_detail")
_PLAIN_KEYS = {"role", "content"}
_MARK_IGNORED = Note(
    "rows whose answers train although they are marked as not to, as in Axolotl",
    "message_field_training names the mark",
)
_MOVED = Note("", change="reasoning and calls now reach the template under whichever key they stand")


def is_false(value: Any) -> bool:
    """As JSON, or a spreadsheet, says it."""
    return value is False or (isinstance(value, str) and value.strip().lower() == "false")


def role_of(item: Any) -> str:
    """Of a message in any form. Empty for what is no message."""
    if _is_plain(item):
        return str(item["role"])
    keys = {column_key(key): value for key, value in item.items()} if isinstance(item, dict) else {}
    return _ROLES.get(str(keys.get("from") or keys.get("role")).strip().lower(), "")


def read(items: list[Any], name: str, padded: bool, notes: set[Note]) -> list[Message]:
    """`name` is the column's, for errors."""
    messages: list[Message] = []
    for i, item in enumerate(items):
        if _is_plain(item):
            messages.append(item)
            continue
        message = _message(item, f"{name}[{i}]", padded, notes)
        results = message.pop("tool_responses", [])
        messages += _with_results(message, results, f"{name}[{i}]") if results else [message]
    if any("tool_calls" in message for message in messages):
        # These roles are other names for "tool".
        return [{**m, "role": "tool"} if m["role"] in ("function", "ipython") else m for m in messages]
    return messages


def _is_plain(item: Any) -> bool:
    """Most messages need no work."""
    if not isinstance(item, dict) or item.keys() != _PLAIN_KEYS:
        return False
    return item["role"] in ("system", "user", "assistant") and isinstance(item["content"], str)


def _message(item: Any, name: str, padded: bool, notes: set[Note]) -> Message:
    if not isinstance(item, dict):
        raise InputError(f"{name} must be an object with a role and content")
    # Parquet gives every message every field, as null where it had none.
    message = {column_key(key): value for key, value in item.items() if value is not None}
    spelt = str(message.pop("from", message.get("role", ""))).strip().lower()
    if spelt not in _ROLES:
        raise InputError(f"{name} has the role {spelt!r}; expected system, user, assistant or tool")
    message["role"] = _ROLES[spelt]
    images = [source for key in IMAGE_KEYS for source in _own_images(message.pop(key, []), name)]
    if media := [key for key in MEDIA_KEYS if message.pop(key, None)]:
        raise InputError(f"{name} holds {media[0]!r}", TEXT_AND_IMAGES_ONLY)
    content = message.pop("value", message.pop("content", None))

    calls = [message.pop(key, None) for key in ("tool_calls", "function_call")]
    if spelt in ("function_call", "tool_call") and content:
        content, listed = tools.split_call_text(content) if isinstance(content, str) else ("", content)
        calls.append(listed)
    if calls[1]:
        notes.add(_MOVED)
    thoughts = [message.pop(key) for key in REASONING_KEYS if key in message]
    if isinstance(content, list) and all(isinstance(part, dict) and _is_part(part) for part in content):
        content = _from_parts(content, name, thoughts, calls, images)
    elif message["role"] == "tool" and isinstance(content, dict | list | int | float):
        content = json.dumps(tools.unpadded(content) if padded else content, ensure_ascii=False, default=str)
    found = [call for value in calls if value for call in tools.read_calls(value, f"{name}.tool_calls", padded, notes)]
    if found:
        message["tool_calls"] = found
    if thought := _one_thought(thoughts, name):
        message[REASONING] = thought
        notes.add(_MOVED)
    if (found or thought) and message["role"] != "assistant":
        raise InputError(f"{name} has {'tool calls' if found else 'reasoning'}, which only the assistant can have")

    if not content and message.get("refusal"):
        content = message.pop("refusal")
    if content is None and (found or thought):
        content = ""
    if not isinstance(content, str):
        raise InputError(f"the content of {name} must be text, not {json.dumps(content, default=str)[:40]}")
    if images:
        if message["role"] == "assistant":
            raise InputError(f"{name} is the assistant's and holds an image, which a model cannot write", "Remove it.")
        # Those that the message lists beside its content, as Ollama's do, stand first.
        content, message[IMAGES] = IMAGE * (len(images) - content.count(IMAGE)) + content, images
    if message.pop(IGNORED_MARK, False):
        notes.add(_MARK_IGNORED)
    if (mark := take_mark(message, name)) is not None:
        message[TRAINS] = mark
    return {**message, "content": content}


def _own_images(value: Any, name: str) -> list[Any]:
    items = value if isinstance(value, list) else [value] if value else []
    return [item if isinstance(item, int) else sources.source_of(item, f"an image of {name}") for item in items]


def images_of(messages: list[Message]) -> list[sources.Source]:
    """In their order."""
    found = [source for message in messages for source in message.get(IMAGES, ())]
    if not all(isinstance(source, str | bytes) for source in found):
        raise InputError("a message has a place for an image, and no image", "Give the part a path or a url.")
    return found


def with_image_parts(messages: list[Message], url: Callable[[sources.Source], str] | None = None) -> list[Message]:
    """Read messages as others write them: with OpenAI's parts, or without `url` with TRL's, which only mark places."""

    def written(message: Message) -> Message:
        first, *texts = message["content"].split(IMAGE)
        parts: list[Message] = [{"type": "text", "text": first}]
        for source, text in zip(message[IMAGES], texts, strict=True):
            parts.append({"type": "image_url", "image_url": {"url": url(source)}} if url else {"type": "image"})
            parts.append({"type": "text", "text": text})
        rest = {key: value for key, value in message.items() if key != IMAGES}
        return rest | {"content": [part for part in parts if part.get("text") != ""]}

    return [written(message) if IMAGES in message else message for message in messages]


def for_people(content: str | list[Message]) -> str:
    """Of a read message, or of one that `with_image_parts` gave."""
    text = content if isinstance(content, str) else "".join(part.get("text", IMAGE) for part in content)
    return text.replace(IMAGE, "[image] ")


def _is_part(part: dict[str, Any]) -> bool:
    """Tells a part of a message from an item of a tool's result."""
    kinds = ("text", "thinking", "reasoning", "tool_call", "image", "video", "audio", "file", "tool_use", "tool_result")
    return isinstance(part.get("text"), str) or any(kind in str(part.get("type")) for kind in kinds)


def _from_parts(
    parts: list[dict[str, Any]], name: str, thoughts: list[Any], calls: list[Any], images: list[Any]
) -> str:
    texts, thinking = [], []
    for padded in parts:
        part = {key: value for key, value in padded.items() if value is not None}
        kind = str(part.get("type", "text"))
        body = next((part[key] for key in ("text", "value", "content", kind) if key in part), None)
        if take_mark(part, name) is False:
            raise InputError(f"{name} marks a part of itself as not to train", "Mark whole turns, with weight: 0.")
        if kind == "tool_call" and body:
            calls.append(body)
        elif kind in ("thinking", "reasoning") and isinstance(body, str):
            thinking.append(body)
        elif kind.endswith("text") and isinstance(body, str):
            texts.append(body)
        elif kind in ("image", "image_url", "input_image"):
            given = sources.source_of({"image": part.get("value"), **part}, f"an image of {name}")
            images.append(given or (part["index"] if isinstance(part.get("index"), int) else None))
            texts.append(IMAGE)
        elif kind in ("tool_use", "tool_result"):
            raise InputError(f"{name} holds a part of type {kind!r}", "Write calls and results as OpenAI does.")
        else:
            raise InputError(f"{name} holds a part of type {kind!r}, not text", TEXT_AND_IMAGES_ONLY)
    thoughts.append("".join(thinking))
    return "".join(texts)


def _one_thought(thoughts: list[Any], name: str) -> str:
    if not all(isinstance(thought, str) for thought in thoughts):
        raise InputError(f"the reasoning of {name} must be text")
    distinct = {thought for thought in thoughts if thought.strip()}
    if len(distinct) > 1:
        raise InputError(f"{name} has different reasoning under two keys", "Keep one.")
    return distinct.pop() if distinct else ""


def take_mark(message: Message, name: str) -> bool | None:
    """Whether a turn says that it trains, or None if it does not say."""
    for key in _PARTIAL_MARKS:
        if message.pop(key, None):
            raise InputError(f"{name} marks a part of itself with {key!r}", "Mark whole turns, with weight: 0.")
    marks = [message.pop("label")] if isinstance(message.get("label"), bool) else []
    for key in MARKS:
        if key not in message:
            continue
        value = message.pop(key)
        spelt = str(value).strip().lower()
        if spelt not in ("0", "0.0", "false", "1", "1.0", "true"):
            raise InputError(f"{key!r} of {name} is {spelt[:20]}", "A turn trains or does not: use 1 or 0.")
        marks.append((spelt in ("1", "1.0", "true")) != (key == "masked"))
    return all(marks) if marks else None


def _with_results(message: Message, results: Any, name: str) -> list[Message]:
    """Gemma's own form has calls, their results and the answer in one message."""
    if not isinstance(results, list) or not all(isinstance(item, dict) and "response" in item for item in results):
        raise InputError(f"'tool_responses' of {name} must be a list of objects with a name and a response")
    messages = [{**message, "content": ""}]
    for result in results:
        response = result["response"]
        text = response if isinstance(response, str) else json.dumps(response, ensure_ascii=False, default=str)
        messages.append({"role": "tool", "name": result.get("name") or "", "content": text})
    if message["content"]:
        messages.append({key: message[key] for key in ("role", "content", TRAINS) if key in message})
    return messages
