"""Runs in vLLM's environment. Holds the requests and replies on stdin against its types, and prints their routes."""

import json
import sys

import vllm.platforms
from vllm.platforms.cpu import CpuPlatform

vllm.platforms._current_platform = CpuPlatform()

from vllm.entrypoints.openai.completion.protocol import CompletionRequest, CompletionResponse  # noqa: E402
from vllm.entrypoints.serve.lora.protocol import LoadLoRAAdapterRequest, UnloadLoRAAdapterRequest  # noqa: E402

REQUESTS = {
    "/v1/completions": CompletionRequest,
    "/v1/load_lora_adapter": LoadLoRAAdapterRequest,
    "/v1/unload_lora_adapter": UnloadLoRAAdapterRequest,
}

for call in json.load(sys.stdin):
    if not (kind := REQUESTS.get(call["route"])):
        continue
    # vLLM would only log a field that it does not know.
    assert set(call["body"]) <= set(kind.model_fields), call
    request = kind.model_validate(call["body"])
    if kind is CompletionRequest:
        settings = request.to_sampling_params(request.max_tokens, {"top_k": 1, "repetition_penalty": 2})
        assert (settings.top_k, settings.repetition_penalty, settings.logprobs) == (call["body"]["top_k"], 1, 0)
        (choice,) = CompletionResponse.model_validate(call["reply"]).choices
        assert not choice.model_extra
        assert len(choice.token_ids) == len(choice.logprobs.token_logprobs)
    print(call["route"])
