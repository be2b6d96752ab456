"""OpenAI's answers end before a `stop` string; transformers' end after it."""


def cut(text: str, stops: list[str]) -> tuple[str, bool]:
    """The text before the first stop string, and whether there was one."""
    found = [at for stop in stops if (at := text.find(stop)) >= 0]
    return (text[: min(found)], True) if found else (text, False)


class Holdback:
    """Cuts a stream, by keeping back what could be the start of a stop string."""

    def __init__(self, stops: list[str]) -> None:
        self._stops, self._held = stops, ""
        self.stopped = False

    def feed(self, piece: str) -> str:
        if self.stopped:
            return ""
        text, self.stopped = cut(self._held + piece, self._stops)
        starts = (n for stop in self._stops for n in range(1, len(stop)) if text.endswith(stop[:n]))
        end = len(text) - (0 if self.stopped else max(starts, default=0))
        self._held = text[end:]
        return text[:end]

    def rest(self) -> str:
        return self._held
