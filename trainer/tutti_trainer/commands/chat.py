"""`tutti chat`: answers each prompt that arrives on stdin as a line of JSON."""

import json
import sys
from pathlib import Path
from typing import Any

import transformers

from tutti_trainer.data.images.sources import Access
from tutti_trainer.generation.conversation import Conversation
from tutti_trainer.model import tuned
from tutti_trainer.model.tuned_images import processor_of
from tutti_trainer.spec import config, events


class _Screen:
    """Shows a thought between <think> tags, whatever marks the model has for it."""

    def __init__(self) -> None:
        self.shown, self._in_thought = "", False

    def add(self, reasoning: str, content: str) -> None:
        piece = ("<think>\n" if reasoning and not self._in_thought else "") + reasoning
        self._in_thought |= bool(reasoning)
        if content and self._in_thought:
            piece, self._in_thought = piece + "\n</think>\n\n", False
        if piece := piece + content:
            self.shown += piece
            events.emit("text", message=piece)


def _described(request: dict[str, Any]) -> tuned.TunedModel:
    given, folder = config.parse(request["recipe"]).model, request["model_dir"]
    if not request["base"]:
        return tuned.describe(given, folder or None)
    # A run's base model can be asked before the run has a result.
    has_result = folder and any(Path(folder, name).exists() for name in ("config.json", "adapter_config.json"))
    return (tuned.describe(given, folder).untuned() if has_result else None) or tuned.describe(given)


def main(request: dict[str, Any]) -> None:
    transformers.logging.set_verbosity_error()
    model = _described(request).for_writing()
    # The user has typed any address.
    processor = processor_of(model, Access(files=True, web=True))
    # Before the weights load. These go with the first question.
    images = [processor.read(source).source for source in request.get("images") or ()]
    conversation = Conversation(model.load(), model.tokenizer, model.stops, request["system"], processor)
    events.emit("ready")
    for line in sys.stdin:
        screen = _Screen()
        answer = conversation.ask(json.loads(line), request["max_tokens"], request["temperature"], screen.add, images)
        images = []
        marks = {"cut": answer.cut, "unfinished_thought": answer.unfinished_thought}
        events.emit("answer", message=screen.shown, reasoning=answer.reasoning, content=answer.content, **marks)
