"""Tiny models that read images, pictures for them, and transformers' own padded batches as the reference."""

import copy
import functools
import importlib
import io
import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers
from PIL import Image

import tiny
import tiny_families

_MARKS = [
    *("<image>", "<start>", "<end>", "<|video|>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"),
    *("[IMG_BREAK]", "[IMG_END]", *(f"<row_{line}_col_{column}>" for line in (1, 2) for column in (1, 2))),
]
IMAGE_ID, _START, _END, _VIDEO = range(tiny.VOCABULARY, tiny.VOCABULARY + 4)
_VOCABULARY = {"vocab_size": tiny.VOCABULARY + 16}
_TEXT = tiny_families._TEXT | _VOCABULARY
_TOWER = tiny_families._TOWER
_ROPE = {"rope_parameters": {"rope_theta": 100.0, "mrope_section": [2, 1, 1]}}
_QWEN_IDS = {"vision_start_token_id": _START, "vision_end_token_id": _END, "video_token_id": _VIDEO}
_DEEPSTACK = {
    "vision_config": tiny_families._QWEN_TOWER | {"depth": 2, "deepstack_visual_indexes": [0, 1]},
    **_QWEN_IDS,
}
_SMOL = {"text_config": _TEXT | {"model_type": "llama"}, "scale_factor": 2, "pad_token_id": 0}
_SMOL["vision_config"] = _TOWER | {"image_size": 8, "patch_size": 2}


def _grown(family, vision=None, text=None, **more):
    own = tiny_families.SETTINGS[family]
    parts = {"text_config": own["text_config"] | _VOCABULARY | (text or {})}
    return own | parts | {"vision_config": own["vision_config"] | (vision or {})} | more


SETTINGS = {
    "idefics3": _SMOL,
    "smolvlm": _SMOL,
    # llama.cpp cannot add the tower's features to the last layer.
    "qwen3_vl": {"text_config": _TEXT | _ROPE | {"num_hidden_layers": 3}, **_DEEPSTACK},
    "qwen3_vl_moe": {"text_config": _TEXT | _ROPE | tiny_families._EXPERTS | {"num_hidden_layers": 3}, **_DEEPSTACK},
    "qwen3_5": _grown("qwen3_5", **_QWEN_IDS),
    # An image has more tokens than the window.
    "gemma3": _grown(
        "gemma3",
        {"image_size": 12},
        # llama.cpp takes every sixth layer for a global one, and scales by the heads' width.
        {"query_pre_attn_scalar": 8, "num_hidden_layers": 6, "layer_types": None},
        mm_tokens_per_image=9,
        boi_token_index=_START,
        eoi_token_index=_END,
    ),
    "gemma4": _grown(
        "gemma4",
        {"patch_size": 2, "pooling_kernel_size": 2, "position_embedding_size": 64},
        {"vocab_size_per_layer_input": _VOCABULARY["vocab_size"]},
        boi_token_id=_START,
        eoi_token_id=_END,
    ),
    "mistral3": _grown("mistral3", {"image_size": 16, "patch_size": 2}),
    # These train the padded way.
    "qwen4": _grown("qwen4", **_QWEN_IDS),
    "qwen2_5_vl": {
        "text_config": _TEXT | _ROPE,
        "vision_config": tiny_families._QWEN_TOWER | {"window_size": 8, "fullatt_block_indexes": [0]},
        **_QWEN_IDS,
    },
    "llava": {
        "text_config": _TEXT | {"model_type": "llama"},
        "vision_config": _TOWER | {"model_type": "clip_vision_model", "image_size": 8, "patch_size": 4},
        "vision_feature_layer": -1,
    },
}
_TILES = {"size": {"longest_edge": 16}, "max_image_size": {"longest_edge": 8}}
_QWEN = ("Qwen2VL", {"patch_size": 2, "size": {"shortest_edge": 16, "longest_edge": 400}})
# The image processor with its settings, and the processor around it with its own.
_PROCESSORS = {
    "idefics3": ("Idefics3", _TILES, "idefics3.Idefics3", {"image_seq_len": 4}),
    "smolvlm": ("SmolVLM", _TILES, "smolvlm.SmolVLM", {"image_seq_len": 4, "video_processor": None}),
    **dict.fromkeys(("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen4"), (*_QWEN, "qwen3_vl.Qwen3VL", {})),
    "qwen2_5_vl": (*_QWEN, "qwen2_5_vl.Qwen2_5_VL", {}),
    "gemma3": ("Gemma3", {"size": {"height": 12, "width": 12}}, "gemma3.Gemma3", {"image_seq_length": 9}),
    "gemma4": (
        *("Gemma4", {"patch_size": 2, "pooling_kernel_size": 2, "max_soft_tokens": 70}),
        *("gemma4.Gemma4", {"feature_extractor": None, "video_processor": None}),
    ),
    "mistral3": (
        *("Pixtral", {"size": {"longest_edge": 16}, "patch_size": 2}),
        *("pixtral.Pixtral", {"patch_size": 2, "spatial_merge_size": 2, "image_token": "<image>"}),
    ),
    "llava": (
        *("CLIP", {"size": {"shortest_edge": 8}, "crop_size": {"height": 8, "width": 8}}, "llava.Llava"),
        {"patch_size": 4, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1},
    ),
}
_TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m['role'] + '\\n' }}"
    "{% if m['content'] is string %}{{ m['content'] }}{% else %}{% for part in m['content'] %}"
    "{{ 'MARK' if part['type'] == 'image' else part['text'] }}{% endfor %}{% endif %}{{ '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def tokenizer(family):
    # llama.cpp writes a family's own marks around an image.
    own = {"qwen3_vl": ("<|vision_start|>", "<|vision_end|>"), "gemma3": ("<start_of_image>", "<end_of_image>")}
    start, end = own.get(family, ("<start>", "<end>"))
    mark = f"{start}<image>{end}" if family.startswith("qwen") else start if family == "gemma3" else "<image>"
    words = tiny.tokenizer(template=_TEMPLATE.replace("MARK", mark))
    # llama.cpp puts this token before an image of SmolVLM's.
    words.add_tokens(["\n\n"] if family == "idefics3" else [])
    words.add_tokens([f"<|filler{number}|>" for number in range(tiny.VOCABULARY - len(words))])
    words.add_special_tokens({"extra_special_tokens": [_MARKS[0], start, end, *_MARKS[3:]], "pad_token": "<|eos|>"})
    named = {"image_token": "<image>", "boi_token": start, "eoi_token": end}
    of_sound = dict.fromkeys(("audio_token", "boa_token", "eoa_token"), "<|unused9|>")
    words._set_model_specific_special_tokens(named | of_sound)
    return words


@functools.cache
def processor(family):
    """transformers' own. It gets no part for video, which would need torchvision."""
    images, settings, around, options = _PROCESSORS[family]
    folder, _, name = around.partition(".")
    if family == "mistral3":
        # Pixtral's imports one function from the module for torchvision.
        for_torchvision = "transformers.models.pixtral.image_processing_pixtral"
        sys.modules.setdefault(for_torchvision, importlib.import_module(for_torchvision.replace("ing_", "ing_pil_")))
    module = importlib.import_module(f"transformers.models.{folder}.processing_{folder}")
    kind, own = getattr(module, f"{name}Processor"), getattr(transformers, f"{images}ImageProcessorPil")(**settings)
    with mock.patch.object(kind, "check_argument_for_proper_class"), mock.patch.dict(vars(module), num2words=True):
        return kind(image_processor=own, tokenizer=tokenizer(family), **options)


@functools.cache
def _home():
    return tempfile.TemporaryDirectory(prefix="tiny-vision-")


@functools.cache
def model(family):
    """The folder of one, which tests share."""
    folder = Path(_home().name, family)
    torch.manual_seed(0)
    name = "image_token_index" if family in ("gemma3", "mistral3", "llava") else "image_token_id"
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(SETTINGS[family]), **{name: IMAGE_ID})
    config.get_text_config().router_aux_loss_coef = 0.0
    made = transformers.AutoModelForImageTextToText.from_config(config)
    with torch.no_grad():
        # Many start at zero or one, where a part that is left out or misplaced would not show.
        for parameter in made.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    made.save_pretrained(folder)
    tokenizer(family).save_pretrained(folder)
    processor(family).image_processor.save_pretrained(folder)
    if family == "llava":
        (folder / "processor_config.json").write_text(json.dumps(_PROCESSORS[family][3]))
    return str(folder)


def picture(seed, size=(20, 12)):
    """A PNG's bytes."""
    pixels, file = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8), io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def picture_file(folder, seed, size=(20, 12)):
    path = Path(folder, f"{seed}-{size[0]}x{size[1]}.png")
    path.write_bytes(picture(seed, size))
    return str(path)


def row(images, question="the red cat", answer="runs near the sea"):
    """As TRL writes it. A second image stands after the words."""
    parts = [{"type": "image"} for _ in images]
    parts.insert(1, {"type": "text", "text": question})
    return {
        "messages": [{"role": "user", "content": parts}, {"role": "assistant", "content": answer}],
        "images": images,
    }


def rows(folder):
    """With one image, none and two. Some differ only in their pixels, and some only in their answer."""
    wide, other, tall = picture_file(folder, 0), picture_file(folder, 1), picture_file(folder, 2, (8, 28))
    return [
        row([wide]),
        row([other]),
        row([], answer="sleeps"),
        row([tall, wide], "under the hill"),
        row([wide], answer="sings under the green hill"),
    ]


def padded(family, given):
    """transformers' batch for rows that `row` made, in which only the answers train."""
    made = processor(family)
    texts = [made.tokenizer.apply_chat_template(each["messages"], tokenize=False) for each in given]
    images = [[Image.open(path).convert("RGB") for path in each["images"]] for each in given]
    if family in ("mistral3", "llava") or family.startswith("qwen"):
        images = [image for own in images for image in own]
    batch = dict(made(text=texts, images=images, padding=True, add_special_tokens=False, return_tensors="pt"))
    labels = torch.full_like(batch["input_ids"], -100)
    for number, each in enumerate(given):
        answer = made.tokenizer.encode(each["messages"][-1]["content"] + "<|im_end|>", add_special_tokens=False)
        end = int(batch["attention_mask"][number].sum()) - 1
        labels[number, end - len(answer) : end] = torch.tensor(answer)
    return batch | {"labels": labels}
