"""The tool of tools.yaml, and the chats of tools-start.yaml."""

import zlib
from typing import Any


def look_up(locker: int) -> int:
    """Gives a locker's code.

    Args:
        locker: Its number.
    """
    return 100 + zlib.crc32(str(int(locker)).encode()) % 900


def demonstration(row: dict[str, Any]) -> dict[str, Any]:
    """A sloppy teacher, who shows what a call looks like but mostly guesses. Its lockers are none of the rows'."""
    from transformers.utils import get_json_schema

    locker = row["locker"] + 500
    turns: list[dict[str, Any]] = [{"role": "user", "content": f"What is the code of locker {locker}?"}]
    code = look_up(locker + 1000)
    if code % 5 < 2:
        code, call = look_up(locker), {"name": "look_up", "arguments": {"locker": locker}}
        turns.append({"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": call}]})
        turns.append({"role": "tool", "name": "look_up", "content": str(code)})
    return {
        "messages": [*turns, {"role": "assistant", "content": f"It is {code}."}],
        "tools": [get_json_schema(look_up)],
    }
