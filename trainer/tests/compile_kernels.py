"""Compiles each kernel for cards that are absent, with the arguments that tutti gives it for an 8B model."""

import importlib
import json
import os
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from tutti_trainer.kernels import (
    dropout,
    four_bit_triton,
    fp8,
    fp8_triton,
    head_triton,
    joint_triton,
    liger,
    rounding_triton,
    simulation,
)
from tutti_trainer.kernels.dropout_triton import TritonProducts
from tutti_trainer.spec import hub_kernels

TARGETS = [
    GPUTarget("cuda", 80, 32),
    GPUTarget("cuda", 89, 32),
    GPUTarget("cuda", 90, 32),
    GPUTarget("hip", "gfx942", 64),
]
TOKENS = 48


def compile_instead(kernel, *args, grid, warmup, **options):
    """What a launch does up to the compiler, with a named target in place of the driver's."""
    for target in TARGETS:
        backend = make_backend(target)
        bound, specialisation, rest = create_function_from_signature(kernel.signature, kernel.params, backend)(
            *args, **options
        )
        parsed, signature, constants, attributes = kernel._pack_args(
            backend, dict(options), bound, specialisation, rest
        )
        source = triton.compiler.ASTSource(kernel, signature, constants, attributes)
        shared = triton.compile(source, target=target, options=parsed.__dict__).metadata.shared
        print(json.dumps({"kernel": kernel.__name__, "target": str(target.arch), "shared_bytes": shared}))


def random(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def joint(rank, widths, dtype=torch.bfloat16, add=False):
    products, inputs = joint_triton.TritonJointProducts(), random(TOKENS, 4096, dtype=dtype)
    mask = dropout.Mask(torch.ones(TOKENS, dtype=torch.int32), torch.ones(len(widths), 4096, dtype=torch.int32), -7)
    downs = [random(rank, 4096, dtype=torch.float32) for _ in widths]
    ups = [random(width, rank, dtype=torch.float32) for width in widths]
    outputs = [random(TOKENS, width, dtype=dtype) for width in widths]
    low = products.project(inputs, downs, 2.0, mask)
    products.spread(low, ups, [random(width) for width in widths if add], outputs, add)
    products.gradients(inputs, downs, ups, 2.0, mask, low, outputs, torch.empty_like(inputs), add)


JITFunction.run = compile_instead
if sys.argv[1:] == ["joint"]:
    # The largest rank of each tiling.
    joint(16, (4096, 1024, 1024))
    joint(32, (4096, 1024, 1024), add=True)
    joint(64, (4096, 1024, 1024))
    TARGETS[:] = [target for target in TARGETS if target.arch in (89, 90)]
    for dtype, transposed in [(fp8.VALUES, False), (fp8.GRADIENTS, True)]:
        fp8_triton.cast(random(TOKENS, 4096), random(1), dtype, transposed)
    sys.exit()
mask = dropout.Mask(torch.ones(TOKENS, dtype=torch.int32), torch.ones(4096, dtype=torch.int32), dropout.threshold(0.05))
# The largest rank of each tiling.
for rank, dtype in [(16, torch.bfloat16), (64, torch.bfloat16), (256, torch.bfloat16), (256, torch.float32)]:
    inputs, down = random(TOKENS, 4096, dtype=dtype), random(rank, 4096, dtype=torch.float32)
    TritonProducts().project(inputs, down, 2.0, mask)
    TritonProducts().gradients(inputs, down, 2.0, mask, random(TOKENS, rank, dtype=dtype), True)
for cap in (0.0, 30.0):
    head_triton.cross_entropy(random(2, 128256), torch.zeros(2, dtype=torch.long), cap, True)
liger.norm(random(1, TOKENS, 4096), random(4096), 1e-5, 0.0).sum().backward()
liger.rotate(*(random(1, TOKENS, heads, 128).transpose(1, 2) for heads in (32, 8)), *[random(1, TOKENS, 128)] * 2)
for activation in ("silu", "gelu"):
    liger.gating(activation).forward(*[random(TOKENS, 14336)] * 2)
    liger.gating(activation).backward(*[random(TOKENS, 14336)] * 3)
hub_kernels.keep_off()
quantize_4bit = importlib.import_module("bitsandbytes.functional").quantize_4bit
for twice in (False, True):
    packed = quantize_4bit(random(64, 4096).detach(), quant_type="nf4", compress_statistics=twice)
    four_bit_triton.expand([packed] * (1 + twice), torch.bfloat16)
moments = {"step": torch.ones(()), "exp_avg": random(4096), "exp_avg_sq": random(4096)}
group = {"lr": 1e-5, "weight_decay": 0, "eps": 1e-8, "betas": (0.9, 0.999)}
# Weights on the host would take PyTorch's own update.
os.environ[simulation.ENV] = "1"
rounding_triton.update(random(4096), random(4096), moments, group, 7)
