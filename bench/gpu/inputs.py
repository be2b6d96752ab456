"""Models of real shapes with random weights, a tokenizer, and rows of GSM8K's lengths. Nothing is downloaded."""

import json
import math
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from schedule import Shape

_SPECIALS = ["<|pad|>", "<|unk|>", "<|im_start|>", "<|im_end|>"]
_WORDS = [f"w{number}" for number in range(500)]
# With its markers and the start of the user's turn, this is the tenth of the tokens that rows share.
_SYSTEM = " ".join(_WORDS[:19])
_TEMPLATE = (
    "<|im_start|>system " + _SYSTEM + "<|im_end|>"
    "{% for m in messages %}{{ '<|im_start|>' + m['role'] + ' ' + m['content'] + '<|im_end|>' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant ' }}{% endif %}"
)
_TEMPLATE_TOKENS = 28
# Lengths are log-normal. The deviations and the correlation are those of GSM8K's training rows in characters, and the
# means make a row 223 tokens with the template, 59% of them trained.
_QUESTION_WORDS, _QUESTION_DEVIATION = 64, 0.38
_ANSWER_WORDS, _ANSWER_DEVIATION = 131, 0.49
_CORRELATION = 0.53
# With it, the three batches also have GSM8K's longest rows, 436 tokens on average, which decide what padding costs.
_SEED = 6
# A prime, so that the rows of a matrix that is longer than the pool still differ.
_POOL = 16_777_259


def tokenizer() -> Any:
    """Each word is one token, so a row has the length that it was made with."""
    vocabulary = {token: number for number, token in enumerate([*_SPECIALS, "system", "user", "assistant", *_WORDS])}
    core = Tokenizer(models.WordLevel(vocabulary, unk_token="<|unk|>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.add_special_tokens(_SPECIALS)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|im_end|>", pad_token="<|pad|>", unk_token="<|unk|>", chat_template=_TEMPLATE
    )


def rows(count: int, tokens: int = 0) -> list[dict[str, str]]:
    """In GSM8K's columns. With `tokens`, each has that length in the template, and nearly all of it is the answer."""
    rng = random.Random(_SEED)
    if tokens:
        sizes = {"question": _QUESTION_WORDS, "answer": tokens - _QUESTION_WORDS - _TEMPLATE_TOKENS}
        return [{name: " ".join(rng.choices(_WORDS, k=size)) for name, size in sizes.items()} for _ in range(count)]

    def text(mean: int, deviation: float, normal: float) -> str:
        return " ".join(rng.choices(_WORDS, k=round(mean * math.exp(deviation * normal - deviation**2 / 2))))

    made = []
    for _ in range(count):
        first = rng.gauss()
        second = _CORRELATION * first + math.sqrt(1 - _CORRELATION**2) * rng.gauss()
        question = text(_QUESTION_WORDS, _QUESTION_DEVIATION, first)
        made.append({"question": question, "answer": text(_ANSWER_WORDS, _ANSWER_DEVIATION, second)})
    return made


def for_objective(chats: list[dict[str, Any]], objective: str) -> list[dict[str, Any]]:
    """From prompts and completions. A pair's rejected answer is its neighbour's."""
    if objective == "grpo":
        return [{"prompt": chat["prompt"]} for chat in chats]
    pairs = zip(chats, chats[1:] + chats[:1], strict=True)
    return [
        {"prompt": own["prompt"], "chosen": own["completion"], "rejected": other["completion"]} for own, other in pairs
    ]


def write_model(folder: Path, shape: Shape) -> None:
    """Cuts the weights from one pool of random numbers: drawing 8 billion would take a minute, and copying does not.

    Zeros would be quicker still, but a GPU multiplies them faster than real weights.
    """
    words = tokenizer()
    ids = {"bos_token_id": None, "eos_token_id": words.eos_token_id, "pad_token_id": words.pad_token_id}
    config = transformers.AutoConfig.for_model(**shape.config | ids, dtype="bfloat16")
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    config.architectures = [type(model).__name__]
    config.save_pretrained(folder)
    words.save_pretrained(folder)

    sizes = {name: parameter.shape for name, parameter in model.named_parameters()}
    pool = (config.initializer_range * torch.randn(_POOL, generator=torch.Generator().manual_seed(0))).bfloat16()
    files = {name: f"model-{number:05}.safetensors" for number, name in enumerate(sizes)}

    def write(name: str) -> None:
        size = sizes[name]
        if len(size) == 1:
            weight = torch.ones(size, dtype=pool.dtype)
        else:
            start = random.Random(name).randrange(_POOL)
            head = pool[start : start + size.numel()]
            whole, rest = divmod(size.numel() - len(head), _POOL)
            weight = torch.cat([head, *[pool] * whole, pool[:rest]]).view(size)
        save_file({name: weight}, folder / files[name], metadata={"format": "pt"})

    with ThreadPoolExecutor(4) as writers:
        list(writers.map(write, sizes))
    index = {"metadata": {"total_size": 2 * sum(size.numel() for size in sizes.values())}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
