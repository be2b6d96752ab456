"""Checks a request's fields, which transformers' server would ignore or answer with a 500."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tutti_trainer.serving.gate import RefusedError

# What the engine cannot do, with the values that ask for nothing.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "best_of": (1,),
    "echo": (False,),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "presence_penalty": (0,),
    "frequency_penalty": (0,),
    "logit_bias": ({},),
    "response_format": ({"type": "text"},),
    "tool_choice": ("auto",),
    "functions": ([],),
    "suffix": ("",),
}
_WITHOUT_EFFECT = ("user", "metadata", "store", "service_tier", "parallel_tool_calls")

Stop = Annotated[str, Field(min_length=1, max_length=256)]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    model: str
    stream: bool = False
    stream_options: dict[str, bool] = {}
    max_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    seed: int | None = Field(None, ge=-(1 << 63), lt=1 << 63)
    stop: list[Stop] = Field([], max_length=16)


class _Part(BaseModel):
    type: Literal["text"]
    text: str


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[_Part] = []
    tool_calls: list[dict[str, Any]] | None = None
    tool_call_id: str | None = None


class Chat(_Request):
    messages: list[_Message] = Field(min_length=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    tools: list[dict[str, Any]] | None = None
    chat_template_kwargs: dict[Literal["enable_thinking"], bool] = {}


class Completion(_Request):
    prompt: str = Field(min_length=1)


def checked(kind: type[_Request], body: dict[str, Any]) -> dict[str, Any]:
    body = {name: value for name, value in body.items() if value is not None and name not in _WITHOUT_EFFECT}
    for name, harmless in _UNSUPPORTED.items():
        if name in body and body.pop(name) not in harmless:
            raise RefusedError(400, "unsupported_parameter", f"`{name}` needs vLLM; this engine does not support it.")
    if isinstance(body.get("stop"), str):
        body["stop"] = [body["stop"]]
    if isinstance(body.get("prompt"), list) and len(body["prompt"]) == 1:
        (body["prompt"],) = body["prompt"]
    if isinstance(body.get("messages"), list):
        body["messages"] = [_in_parts(message) for message in body["messages"]]
    try:
        return kind.model_validate(body).model_dump(exclude_none=True)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise RefusedError(400, "invalid_value", f"`{where[:100]}`: {first['msg']}.") from None


def _in_parts(message: Any) -> Any:
    if not isinstance(message, dict):
        return message
    content = message.get("content") or []
    return {
        **message,
        # Chat templates know OpenAI's newer role only by its old name.
        "role": "system" if message.get("role") == "developer" else message.get("role"),
        "content": [{"type": "text", "text": content}] if isinstance(content, str) else content,
    }
