"""Rewrites a tiny model in a format that makers publish quantised checkpoints in. The numbers are new."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file


def _rewrite(folder, suffix, parts, **declared):
    tensors = load_file(Path(folder, "model.safetensors"))
    torch.manual_seed(0)
    for name in [name for name in tensors if name.endswith(suffix)]:
        tensors |= {name + ending: part for ending, part in parts(tensors.pop(name)).items()}
    save_file(tensors, Path(folder, "model.safetensors"))
    settings = json.loads(Path(folder, "config.json").read_text())
    Path(folder, "config.json").write_text(json.dumps(settings | {"quantization_config": declared}))
    return str(folder)


def in_mxfp4(folder):
    """gpt-oss's experts."""

    def parts(matrices):
        experts, inputs, outputs = matrices.shape
        codes = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        return {"_blocks": codes, "_scales": torch.randint(121, 123, codes.shape[:-1], dtype=torch.uint8)}

    return _rewrite(folder, "_proj", parts, quant_method="mxfp4")


def in_fp8(folder):
    def parts(matrix):
        scales = 0.25 + torch.rand([size // 8 for size in matrix.shape])
        return {"": matrix.to(torch.float8_e4m3fn), "_scale_inv": scales}

    return _rewrite(folder, "_proj.weight", parts, quant_method="fp8", weight_block_size=[8, 8])
