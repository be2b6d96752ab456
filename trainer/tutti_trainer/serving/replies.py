"""Turns an answer's tokens into text, reasoning and calls as they come, and those into OpenAI's objects."""

import json
import re
import time
import uuid
from dataclasses import dataclass, field
from typing import Any

from tutti_trainer.data.chat.answer_stream import AnswerStream
from tutti_trainer.serving import fields
from tutti_trainer.serving.loader import Served
from tutti_trainer.serving.prompts import Prompt
from tutti_trainer.serving.sampling import Token

Json = dict[str, Any]


@dataclass
class Piece:
    """What an answer has gained."""

    content: str = ""
    reasoning: str = ""
    calls: list[Json] = field(default_factory=list)
    tokens: list[Token] = field(default_factory=list)
    finish: str | None = None


class Reply:
    """`whole` has all that `feed` has returned."""

    def __init__(self, model: Served, request: fields.Chat | fields.Completion, prompt: Prompt) -> None:
        self._model, self._request, self._prompt = model, request, prompt
        self._chat = isinstance(request, fields.Chat)
        tokenizer = model.tokenizer.backend_tokenizer
        self._stream = AnswerStream(tokenizer, prompt.form, request.stop, continues=not self._chat)
        # The worker fills this before it hands over the first token.
        self.scored_prompt: list[Token] | None = [] if request.echo and request.logprobs is not None else None
        self._written = 0
        self._head = {
            "id": f"{'chatcmpl' if self._chat else 'cmpl'}-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": request.model,
        }
        self.whole = Piece()
        # How far into the text a completion's next token lies.
        self._offset = 0

    def feed(self, token: Token) -> Piece:
        is_first = not self._written
        # The worker always writes a token, also for a request that wants only its prompt scored.
        piece = Piece(finish="length") if self._request.max_tokens == 0 else self._gain(token)
        if self._request.echo and is_first:
            piece.content = self._echoed_text() + piece.content
            piece.tokens[:0] = [Token(self._prompt.tokens[0], None, None), *(self.scored_prompt or ())]
        self.whole.content += piece.content
        self.whole.reasoning += piece.reasoning
        self.whole.tokens += piece.tokens
        self.whole.calls, self.whole.finish = piece.calls, piece.finish
        return piece

    def _gain(self, token: Token) -> Piece:
        self._written += 1
        gains = self._stream.feed(token.id, is_stop=token.finish == "stop", is_last=bool(token.finish))
        reasoning, content = map(self._shown, gains)
        if (answer := self._stream.answer) is None:
            return Piece(content, reasoning, tokens=[token])
        only_one = isinstance(self._request, fields.Chat) and not self._request.parallel_tool_calls
        calls = [_call(call) for call in answer.calls[: 1 if only_one else None]]
        return Piece(content, reasoning, calls, [token], "tool_calls" if calls else "length" if answer.cut else "stop")

    def _shown(self, text: str) -> str:
        return re.sub(self._model.specials, "", text) if self._request.skip_special_tokens else text

    def _echoed_text(self) -> str:
        given = getattr(self._request, "prompt", "")
        if isinstance(given, str):
            return given
        return self._shown(self._model.tokenizer.backend_tokenizer.decode(given, skip_special_tokens=False))

    def chunk(self, piece: Piece) -> Json | None:
        """None for a piece that has nothing to tell."""
        choice = self._choice(piece)
        if self._chat:
            calls = [{"index": index, **call} for index, call in enumerate(piece.calls)]
            delta = {"content": piece.content, **_reasoning(piece), "tool_calls": calls}
            choice["delta"] = {name: value for name, value in delta.items() if value}
        if not (piece.content or piece.reasoning or piece.finish or choice["logprobs"]):
            return None
        return self._envelope([choice], streamed=True)

    def opening_chunks(self) -> list[Json]:
        choice = {"index": 0, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}
        return [self._envelope([choice], streamed=True)] if self._chat else []

    def closing_chunk(self, chunk: Json) -> list[Json]:
        """Clients that have not asked for the usage do not expect a chunk without a choice."""
        if self._request.stream_options.get("include_usage"):
            return [chunk, self._envelope([], streamed=True) | self._usage()]
        return [chunk | self._usage()]

    def result(self) -> Json:
        whole = self.whole
        choice = self._choice(whole)
        if self._chat:
            content = (whole.content or None) if whole.calls else whole.content
            calls = {"tool_calls": whole.calls} if whole.calls else {}
            choice["message"] = {"role": "assistant", "content": content, **_reasoning(whole), **calls}
        return self._envelope([choice], streamed=False) | self._usage()

    def _envelope(self, choices: list[Json], *, streamed: bool) -> Json:
        kind = "text_completion" if not self._chat else "chat.completion.chunk" if streamed else "chat.completion"
        return {**self._head, "object": kind, "choices": choices}

    def _usage(self) -> Json:
        read, written = len(self._prompt.tokens), self._written
        return {"usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}}

    def _choice(self, piece: Piece) -> Json:
        choice: Json = {"index": 0, "finish_reason": piece.finish, "logprobs": None}
        # As at OpenAI, the stop token is not listed. After a prompt it is, since clients drop the last entry unseen.
        with_ids = isinstance(self._request, fields.Completion) and self._request.return_token_ids
        tokens = [token for token in piece.tokens if token.finish != "stop" or self._request.echo or with_ids]
        if with_ids:
            written = tokens[len(tokens) - self._written :]
            choice |= {"prompt_token_ids": self._prompt.tokens, "token_ids": [token.id for token in written]}
        if self._chat and self._request.logprobs:
            choice["logprobs"] = {"content": [self._chat_logprobs(token) for token in tokens]}
        elif not self._chat and self._request.logprobs is not None:
            choice["logprobs"] = self._completion_logprobs(tokens)
        return choice if self._chat else {**choice, "text": piece.content}

    def _spelt(self, token: int, logprob: float | None) -> Json:
        raw = self._model.vocabulary.tokens.decode_bytes([token])
        return {"token": raw.decode(errors="replace"), "logprob": logprob, "bytes": list(raw)}

    def _chat_logprobs(self, token: Token) -> Json:
        return {**self._spelt(token.id, token.logprob), "top_logprobs": [self._spelt(*top) for top in token.likeliest]}

    def _completion_logprobs(self, tokens: list[Token]) -> Json:
        entries, offsets = [self._chat_logprobs(token) for token in tokens], []
        for entry in entries:
            offsets.append(self._offset)
            self._offset += len(entry["token"])
        return {
            "tokens": [entry["token"] for entry in entries],
            "token_logprobs": [entry["logprob"] for entry in entries],
            "top_logprobs": [
                None if entry["logprob"] is None else _by_text(entry["top_logprobs"]) for entry in entries
            ],
            "text_offset": offsets,
        }


def _by_text(likeliest: list[Json]) -> dict[str, float]:
    """Parts of characters all read U+FFFD, and then the likeliest of them counts."""
    by_text: dict[str, float] = {}
    for entry in likeliest:
        by_text.setdefault(entry["token"], entry["logprob"])
    return by_text


def together(results: list[Json]) -> Json:
    """The result for several prompts."""
    choices = [{**result["choices"][0], "index": index} for index, result in enumerate(results)]
    usage = {name: sum(result["usage"][name] for result in results) for name in results[0]["usage"]}
    return {**results[0], "choices": choices, "usage": usage}


def _reasoning(piece: Piece) -> Json:
    """Clients know it by either name."""
    return dict.fromkeys(("reasoning_content", "reasoning"), piece.reasoning) if piece.reasoning else {}


def _call(call: Json) -> Json:
    arguments = call["arguments"]
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    # Mistral's templates take back only ids of nine characters.
    return {"id": uuid.uuid4().hex[:9], "type": "function", "function": {"name": call["name"], "arguments": text}}
