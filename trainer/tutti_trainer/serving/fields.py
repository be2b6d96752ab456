"""The fields of a request. One that the engine would ignore is refused."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from tutti_trainer.serving.gate import RefusedError

# What the engine cannot do, with the values that ask for nothing.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "best_of": (1,),
    "repetition_penalty": (1,),
    "presence_penalty": (0,),
    "frequency_penalty": (0,),
    "logit_bias": ({},),
    "functions": ([],),
    "suffix": ("",),
}
_WITHOUT_EFFECT = ("user", "metadata", "store", "service_tier")
_MOST_LOGPROBS = 20
_MOST_PROMPTS = 256

Stop = Annotated[str, Field(min_length=1, max_length=256)]


class _JsonSchema(BaseModel):
    body: dict[str, Any] = Field(alias="schema")


class _ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    model: str
    stream: bool = False
    stream_options: dict[str, bool] = {}
    max_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=0)
    min_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = Field(None, ge=-(1 << 63), lt=1 << 63)
    stop: list[Stop] = Field([], max_length=16)
    response_format: _ResponseFormat | None = None
    # A special token that a model writes is one that it was trained to write.
    skip_special_tokens: bool = False

    def answer_schema(self) -> dict[str, Any] | None:
        wanted = self.response_format
        if wanted is None or wanted.type == "text":
            return None
        if wanted.type == "json_object":
            return {"type": "object"}
        if wanted.json_schema is None:
            raise RefusedError(400, "invalid_value", "`response_format.json_schema` is missing.")
        return wanted.json_schema.body


class _Part(BaseModel):
    type: Literal["text"]
    text: str


class _ImageUrl(BaseModel):
    url: str = Field(min_length=1)
    # A model sees an image at the size at which it trained.
    detail: Literal["auto", "high"] | None = None


class _ImagePart(BaseModel):
    type: Literal["image_url"]
    image_url: _ImageUrl


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[Annotated[_Part | _ImagePart, Field(discriminator="type")]] = []
    name: str | None = None
    reasoning_content: str | None = Field(None, validation_alias=AliasChoices("reasoning_content", "reasoning"))
    tool_calls: list[dict[str, Any]] | None = None
    tool_call_id: str | None = None


class _Function(BaseModel):
    name: str


class NamedTool(BaseModel):
    type: Literal["function"]
    function: _Function


class Chat(Request):
    messages: list[Message] = Field(min_length=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=_MOST_LOGPROBS)
    tools: list[dict[str, Any]] = []
    tool_choice: Literal["auto", "none", "required"] | NamedTool = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: dict[Literal["enable_thinking"], bool] = {}
    echo: Literal[False] = False


class Completion(Request):
    prompt: str | list[Annotated[int, Field(strict=True, ge=0)]] = Field(min_length=1)
    max_tokens: int | None = Field(None, ge=0)
    echo: bool = False
    logprobs: int | None = Field(None, ge=0, le=_MOST_LOGPROBS)
    stop_token_ids: list[Annotated[int, Field(strict=True, ge=0)]] = Field([], max_length=1024)
    # The model's own stop tokens then end nothing.
    ignore_eos: bool = False
    return_token_ids: bool = False


Kind = TypeVar("Kind", bound=Request)


def checked(kind: type[Kind], body: dict[str, Any]) -> Kind:
    body = {name: value for name, value in body.items() if value is not None and name not in _WITHOUT_EFFECT}
    for name, harmless in _UNSUPPORTED.items():
        if name in body and body.pop(name) not in harmless:
            raise RefusedError(400, "unsupported_parameter", f"`{name}` needs vLLM; this engine does not support it.")
    if body.get("logprobs") is False:
        del body["logprobs"]
    if isinstance(body.get("stop"), str):
        body["stop"] = [body["stop"]]
    if isinstance(body.get("messages"), list):
        body["messages"] = [_in_parts(message) for message in body["messages"]]
    try:
        return kind.model_validate(body)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise RefusedError(400, "invalid_value", f"`{where[:100]}`: {first['msg']}.") from None


def completions(body: dict[str, Any]) -> list[Completion]:
    """A request for each prompt. A list of numbers is one prompt's tokens."""
    given = body.get("prompt")
    prompts = given if isinstance(given, list) and given and not isinstance(given[0], int) else [given]
    if len(prompts) > _MOST_PROMPTS:
        raise RefusedError(400, "invalid_value", f"`prompt` may list {_MOST_PROMPTS} prompts at most.")
    requests = [checked(Completion, {**body, "prompt": prompt}) for prompt in prompts]
    if requests[0].stream and len(requests) > 1:
        raise RefusedError(400, "unsupported_parameter", "This engine streams the answer to only one `prompt`.")
    if requests[0].stream and requests[0].return_token_ids:
        raise RefusedError(400, "unsupported_parameter", "This engine has `return_token_ids` only without `stream`.")
    if requests[0].max_tokens == 0 and not requests[0].echo:
        raise RefusedError(400, "invalid_value", "`max_tokens` may be 0 only with `echo`.")
    return requests


def _in_parts(message: Any) -> Any:
    if not isinstance(message, dict):
        return message
    content = message.get("content") or []
    return {
        **message,
        "content": [{"type": "text", "text": content}] if isinstance(content, str) else content,
    }
