"""Tiny models and tokenizers, made on the spot."""

import random
import shutil
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m['role'] + '\\n' + m['content'] + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
SENTENCEPIECE_TEMPLATES = {
    "llama": "{{ bos_token }}{% for m in messages %}"
    "{% if m['role'] == 'assistant' %}{{ ' ' + m['content'] + eos_token }}"
    "{% else %}{{ '[INST] ' + m['content'] + ' [/INST]' }}{% endif %}{% endfor %}",
    "gemma": "{{ bos_token }}{% for m in messages %}{{ '<start_of_turn>' + m['role'].replace('assistant', 'model') }}"
    "{{ '\\n' + m['content'] + '<end_of_turn>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<start_of_turn>model\\n' }}{% endif %}",
}
WORDS = ["red", "green", "blue", "cat", "dog", "bird", "runs", "sleeps", "sings", "near", "under", "the", "hill", "sea"]
SPECIALS = ["<|eos|>", "<|bos|>", "<|im_start|>", "<|im_end|>", *(f"<|unused{i}|>" for i in range(10))]
VOCABULARY = 384

DENSE = ("gemma", "gemma3_text", "gpt2", "granite", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3", "smollm3")
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 2048,
}
OPTIONS = {
    "llama": {"tie_word_embeddings": True},
    "gpt2": {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0, "scale_attn_by_inverse_layer_idx": True},
    "granite": {"logits_scaling": 4.0, "embedding_multiplier": 3.0, "attention_multiplier": 0.2},
    "mistral": {"sliding_window": 6},
    "phi3": {"sliding_window": 6},
    "qwen3": {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1},
    "gemma3_text": {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]},
    "mixtral": {"num_local_experts": 4, "router_aux_loss_coef": 0.0},
    "lfm2_moe": {
        "layer_types": ["conv", "full_attention"],
        "num_dense_layers": 0,
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 16,
    },
    "mamba": {"state_size": 4},
}


def sentence(rng, most):
    return " ".join(rng.choices(WORDS, k=rng.randint(1, most)))


def pairs(count, seed=0, most=12):
    """Rows of very uneven lengths, on which a wrong mean shows."""
    rng = random.Random(seed)
    return [{"prompt": sentence(rng, most) + ":", "completion": " " + sentence(rng, most)} for _ in range(count)]


def tokenizer(*, template=CHATML, eos="<|im_end|>", adds_bos=False, trim_offsets=False):
    """Byte-level BPE, in which a space fuses with the word after it. It has no pad token."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=SPECIALS, initial_alphabet=pre_tokenizers.ByteLevel.alphabet()
    )
    core.train_from_iterator([" ".join(WORDS * 2), "user assistant system ### Question: Answer: 42"], trainer)
    steps = [processors.ByteLevel(trim_offsets=trim_offsets)]
    if adds_bos:
        steps.append(processors.TemplateProcessing(single="<|bos|> $A", special_tokens=[("<|bos|>", 1)]))
    core.post_processor = processors.Sequence(steps)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token=eos, bos_token="<|bos|>", chat_template=template
    )


def sentencepiece(kind="llama", **options):
    """Llama 2's kind, with `legacy: false`, or Gemma's. Either adds BOS, and has its family's sort of chat template."""
    words = transformers.AutoTokenizer.from_pretrained(Path(__file__).with_name("spm") / kind, **options)
    words.chat_template = options.get("chat_template", SENTENCEPIECE_TEMPLATES[kind])
    return words


def save_tokenizer(words, folder):
    """With its tokenizer.model, as models on the Hub have it. transformers itself leaves that file out."""
    words.save_pretrained(folder)
    if words.name_or_path and (own := Path(words.name_or_path, "tokenizer.model")).exists():
        shutil.copy(own, folder)


def model(folder, architecture="llama", *, dtype=torch.float32, words=None, **options):
    sizes = SIZES if architecture != "gpt2" else {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 2048}
    ids = {"vocab_size": VOCABULARY, "pad_token_id": None, "bos_token_id": 1, "eos_token_id": 0}
    if words and Path(words.name_or_path).parent.name == "spm":
        ids |= {"vocab_size": len(words), "bos_token_id": words.bos_token_id, "eos_token_id": words.eos_token_id}
    # Large weights make attention and positions matter from the first step.
    settings = {**sizes, **ids, "initializer_range": 0.2, **OPTIONS.get(architecture, {}), **options}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, **settings)
    transformers.AutoModelForCausalLM.from_config(config).to(dtype).save_pretrained(folder)
    save_tokenizer(words or tokenizer(), folder)
    return str(folder)
