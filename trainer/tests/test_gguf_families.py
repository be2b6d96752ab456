"""Each family and kind of tokenizer as a GGUF: llama.cpp must make transformers' tokens and log-probabilities."""

import copy
import re

import pytest
import torch
import transformers
from tokenizers import AddedToken

import families
import llama_cpp
import tiny
import tiny_families
import tiny_vision
from harness import LORA, ROOT
from tutti_trainer.data.chat import templates
from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.model import tuned
from tutti_trainer.shipping import proof
from tutti_trainer.spec.errors import InputError

pytestmark = pytest.mark.heavy

CHATS = [
    [{"role": "user", "content": "red cat"}],
    [
        {"role": "user", "content": "Hello!"},
        {"role": "assistant", "content": "the dog sings"},
        {"role": "user", "content": "Add 1234 and 56.7:\n\n    café, 東京 🙂"},
    ],
]
PLAIN_START = "{% for m in messages %}{{ m['role'] + ': ' + m['content'] + eos_token }}{% endfor %}{{ 'assistant:' }}"


def grown(words, template=tiny.CHATML):
    """With tokens that tokenizer.model lacks, and a size that is no multiple of 8."""
    words.add_tokens(["<|im_start|>", "<|im_end|>", "<|new|>"], special_tokens=True)
    words.add_tokens([AddedToken("56.7", normalized=False)])
    words.chat_template = template
    return words


def with_surplus():
    """Some tokenizers have tokens for which their model has no embedding."""
    words = tiny.tokenizer()
    words.add_tokens([f"<|spare{number}|>" for number in range(tiny.VOCABULARY + 6 - len(words))], special_tokens=True)
    return words


def like_phi3():
    words = tiny.sentencepiece("llama", legacy=True)
    words.add_tokens(["<|endoftext|>"], special_tokens=True)
    markers = ("</s>", "<|im_start|>", "<|im_end|>")
    words.add_tokens([AddedToken(marker, rstrip=True, special=True) for marker in markers], special_tokens=True)
    words.chat_template = tiny.CHATML
    return words


WORDS = {
    "bpe": tiny.tokenizer,
    "bpe-grown": lambda: grown(tiny.tokenizer()),
    "bpe-surplus": with_surplus,
    "bpe-bos": lambda: tiny.tokenizer(adds_bos=True, template="{{ bos_token }}" + tiny.CHATML),
    "llama": lambda: tiny.sentencepiece("llama"),
    "llama-legacy": lambda: tiny.sentencepiece("llama", legacy=True),
    "llama-plain-start": lambda: tiny.sentencepiece("llama", chat_template=PLAIN_START),
    "llama-grown": lambda: grown(tiny.sentencepiece("llama")),
    "gemma": lambda: tiny.sentencepiece("gemma"),
    "gemma-grown": lambda: grown(tiny.sentencepiece("gemma"), "{{ bos_token }}" + tiny.CHATML),
    "phi3": like_phi3,
}

# llama.cpp takes some settings to be what all published models of a family have.
_FULL = {"sliding_window": None}
_UNTIED = {"tie_word_embeddings": False}
_MAMBA = {"mamba_d_state": 16, "ssm_state_size": 16}
_NEMOTRON = {**_MAMBA, "mamba_num_heads": 8}
_YARN = tiny_families.SETTINGS["mistral3"]["text_config"]["rope_parameters"]
_MINISTRAL = {"rope_parameters": _YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}}
_LLAMA3 = {"rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0}}
_LLAMA3["rope_parameters"] |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
_PHI4_MINI = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.75}}
# (model_type, tokenizer, settings of its text model)
CASES = [
    ("llama", "bpe-bos", _LLAMA3),
    ("llama", "llama", {}),
    ("llama", "llama-legacy", {}),
    ("llama", "llama-plain-start", {}),
    ("llama", "llama-grown", {}),
    ("mistral", "llama", _FULL),
    ("ministral3", "bpe", _MINISTRAL),
    ("qwen2", "bpe", {}),
    ("qwen3", "bpe-grown", {"use_sliding_window": False}),
    ("gemma", "gemma", {}),
    ("gemma2", "gemma", {"query_pre_attn_scalar": 8}),
    ("gemma3_text", "gemma-grown", {"query_pre_attn_scalar": 8, "num_hidden_layers": 6, "layer_types": None} | _UNTIED),
    ("granite", "bpe", {}),
    ("olmo2", "bpe-surplus", {"vocab_size": tiny.VOCABULARY}),
    ("phi3", "phi3", _FULL),
    ("phi3", "bpe", _FULL | _PHI4_MINI),
    ("smollm3", "bpe", {"num_hidden_layers": 4}),
    ("gpt2", "bpe", {"scale_attn_by_inverse_layer_idx": False}),
    ("gemma3", "gemma", {"query_pre_attn_scalar": 8, "num_hidden_layers": 6, "layer_types": None}),
    ("gemma4", "gemma", {}),
    ("gemma4", "gemma-grown", _UNTIED),
    ("mistral3", "bpe-bos", _MINISTRAL),
    ("idefics3", "bpe", {}),
    ("smolvlm", "bpe", {}),
    ("qwen3_vl", "bpe", {}),
    ("qwen3_vl_moe", "bpe", {}),
    ("qwen3_moe", "bpe", {}),
    ("gpt_oss", "bpe", {}),
    ("granitemoehybrid", "bpe-grown", _MAMBA),
    ("lfm2", "bpe", {}),
    ("nemotron_h", "bpe", _NEMOTRON | {"layers_block_type": ["mamba", "attention", "mlp"]}),
    ("nemotron_h", "bpe-grown", _NEMOTRON | {"layers_block_type": ["mamba", "attention", "moe"]}),
    # Qwen's configs list layers for speculative decoding, which a full result does not have.
    ("qwen3_5", "bpe", {"mtp_num_hidden_layers": 1, "full_attention_interval": 2}),
    ("qwen3_5_moe", "bpe", {"mtp_num_hidden_layers": 1, "full_attention_interval": 2}),
]
UNKNOWN = ["qwen4", "qwen4_moe", "qwen4_exp"]


def make(folder, family, words, changes):
    """As training saves a full result: with transformers' own names in the config, and a stop token beside EOS."""
    dense = {**tiny.SIZES, "initializer_range": 0.2, **tiny.OPTIONS.get(family, {})}
    settings = copy.deepcopy(tiny_families.SETTINGS.get(family) or tiny_vision.SETTINGS.get(family, dense))
    text = settings.get("text_config", settings)
    ids = {"bos_token_id": words.bos_token_id, "eos_token_id": 5, "pad_token_id": words.eos_token_id}
    size = {name: max(len(words), tiny.VOCABULARY) for name in ("vocab_size", *text) if name.startswith("vocab_size")}
    text.update(ids | size | copy.deepcopy(changes))
    settings.update(_UNTIED if _UNTIED.items() <= changes.items() else {})
    torch.manual_seed(0)
    loader = (
        transformers.AutoModelForImageTextToText if "text_config" in settings else transformers.AutoModelForCausalLM
    )
    model = loader.from_config(transformers.AutoConfig.for_model(family, **settings))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tiny.save_tokenizer(words, folder)
    return tuned.describe(tuned.named(str(folder)))


@pytest.mark.parametrize(("family", "words", "changes"), CASES, ids=[f"{case[0]}-{case[1]}" for case in CASES])
def test_llama_cpp_has_the_tokens_and_log_probabilities_of_transformers(tmp_path, family, words, changes):
    model = make(tmp_path / "model", family, WORDS[words](), changes)
    # Under this name llama.cpp would tokenise any model as it does Phi-3.
    file = llama_cpp.convert(tmp_path / "model", tmp_path / "model.gguf", name="my-phi3")
    prompts = [Prompter(model.tokenizer).chat(chat).tokens for chat in CHATS]
    with torch.no_grad():
        expected = model.load(torch.float32, torch.device("cpu"))(torch.tensor(prompts[-1:])).logits[0].log_softmax(-1)
    with llama_cpp.serve(file) as server:
        assert [server.prompt(chat) for chat in CHATS] == prompts
        for stop in model.stops:
            forced = server.complete(prompts[0], n_predict=2, logit_bias=[[stop, 1000]])
            assert forced["stop_type"] == "eos"
        for at in range(len(expected) - 8, len(expected)):
            got = server.log_probs(prompts[-1][: at + 1])
            assert list(got.values()) == pytest.approx(expected[at, list(got)].tolist(), abs=0.03)


@pytest.mark.parametrize(
    "name",
    ["default", *(pytest.param(n, marks=() if n == "llama3_1" else pytest.mark.slow) for n in families.FAMILIES)],
)
def test_llama_cpp_follows_the_chat_template_also_with_tools(tmp_path, name):
    """llama.cpp has its own Jinja and its own variables. This model's first stop token is not its tokenizer's."""
    words = tiny.tokenizer(template=templates.default("")) if name == "default" else families.tokenizer(name)
    folder = tiny.model(tmp_path / "model", words=words, vocab_size=max(len(words), tiny.VOCABULARY), eos_token_id=4)
    with llama_cpp.serve(llama_cpp.convert(folder, tmp_path / "model.gguf")) as server:
        for chat in CHATS:
            assert server.prompt(chat) == Prompter(words).chat(chat).tokens
        undescribed = [{"type": "function", "function": {"name": "find", "parameters": {"properties": {}}}}]
        for chat in proof.with_tools(words, [undescribed]):
            # Some templates have no tools, or need descriptions.
            assert not chat["tokens"] or server.prompt(**chat["request"]) == chat["tokens"]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["qwen3_5", "granitemoehybrid", "nemotron_h", "gpt_oss", "mistral3", "gemma3"])
def test_an_adapter_is_merged_converted_and_checked(shop, family):
    """The whole export, for families whose layers, files or classes are unlike Llama's."""
    _, words, changes = next(case for case in CASES if case[0] == family)
    make(base := shop.path("base"), family, WORDS[words](), changes)
    rows = [{"messages": [*chat, {"role": "assistant", "content": "near the hill"}]} for chat in CHATS]
    shop.tutti("run", shop.recipe_file(base, rows, max_steps=5, learning_rate=1e-2, **LORA), "--name", "tuned")
    report = shop.json("export", "tuned", "gguf", "--format=gguf", "--quantize=f32")["gguf"]
    assert report["check"]["fidelity"]["tuning"]["kept"] == pytest.approx(1, abs=0.02)
    assert report["modelfile"] == (shop.folder / "gguf" / "Modelfile").exists() == (family != "nemotron_h")


@pytest.mark.parametrize("family", ["gemma", "gemma2"])
def test_a_head_that_llama_cpp_would_drop_is_refused(tmp_path, family):
    make(tmp_path / "model", family, WORDS["gemma"](), {"tie_word_embeddings": False})
    with pytest.raises(InputError, match="no output head of its own"):
        llama_cpp.convert(tmp_path / "model", tmp_path / "model.gguf")


@pytest.mark.parametrize("family", UNKNOWN)
def test_a_family_that_is_later_than_the_converter_is_refused(tmp_path, models, family):
    with pytest.raises(InputError, match="cannot convert the architecture"):
        llama_cpp.convert(models(family), tmp_path / "model.gguf")


def test_every_documented_family_is_in_the_table():
    opening = (ROOT / "docs/models.md").read_text().partition("\n## ")[0]
    rows = [line.split("|")[2] for line in opening.splitlines() if line.startswith("| ")]
    documented = {name for row in rows[1:] for name in re.findall(r"`(\w+)`", row)}
    assert {"llama", "qwen4"} <= documented <= {*(case[0] for case in CASES), *UNKNOWN}
