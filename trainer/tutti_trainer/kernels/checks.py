"""Holds each fused kernel against plain PyTorch in float32, on the device and in the widths that it will be used for.

Each check raises MismatchError, or whatever the kernel raises.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tutti_trainer.data.encode import Tokens
from tutti_trainer.kernels import dropout, fp8, gating, head, joint, layers, lora, pairs, rounding
from tutti_trainer.kernels.batch import collate, send
from tutti_trainer.model import four_bit

# Rounding to E5M2 and to E4M3 moves a product by 6%.
_FP8_TOLERANCE = 0.1


class MismatchError(Exception):
    pass


class Checks:
    """`dtype` is the format of the model's products. `sharded` says that FSDP hands the layers all weights in it."""

    def __init__(self, device: torch.device, dtype: torch.dtype, *, sharded: bool = False) -> None:
        self._device, self._dtype, self._sharded = device, dtype, sharded
        self._generator = torch.Generator(device).manual_seed(0)
        # No tile divides these. The larger spans several programs of every kernel, and would take the interpreter long.
        self._tokens = 301 if device.type == "cuda" else 19
        exact = dtype == torch.float32 and torch.get_float32_matmul_precision() == "highest"
        self._tolerance = 1e-4 if exact else 2e-2

    def _random(self, *shape: int, spread: float = 1.0, dtype: torch.dtype | None = None) -> torch.Tensor:
        return (spread * torch.randn(shape, generator=self._generator, device=self._device)).to(dtype or self._dtype)

    def _agree(self, what: str, ours: torch.Tensor, plain: torch.Tensor, tolerance: float = 0.0) -> None:
        """The norm finds what is slightly wrong everywhere, and the largest error what is very wrong in one place."""
        if ours.shape != plain.shape:
            raise MismatchError(f"{what} has the shape {list(ours.shape)}, not {list(plain.shape)}")
        errors = (ours.detach().float() - plain.detach()).abs()
        error = float(
            torch.maximum(errors.norm() / plain.detach().norm(), errors.max() / plain.detach().abs().max() / 3)
        )
        if not error <= (tolerance or self._tolerance):
            raise MismatchError(f"{what} differs from plain PyTorch's by {error:.2%}")

    def _compare(
        self,
        ours: Callable[..., Any],
        plain: Callable[..., Any],
        inputs: Sequence[torch.Tensor],
        tolerance: float = 0.0,
    ) -> None:
        """Both take `inputs` and give a tensor or a tuple. They get copies, as some overwrite their inputs."""
        results = []
        weights: list[torch.Tensor] = []
        for function, dtype in ((plain, torch.float32), (ours, None)):
            leaves = [tensor.detach().to(dtype or tensor.dtype).requires_grad_() for tensor in inputs]
            with torch.enable_grad():
                given = function(*(leaf.clone() for leaf in leaves))
            outputs = given if isinstance(given, tuple) else (given,)
            weights = weights or [self._random(*output.shape) for output in outputs]
            incoming = [weight.to(output.dtype, copy=True) for weight, output in zip(weights, outputs, strict=True)]
            results.append((outputs, torch.autograd.grad(outputs, leaves, incoming)))
        for what, expected, found in zip(("an output", "a gradient"), *results, strict=True):
            for pair in zip(found, expected, strict=True):
                self._agree(what, *pair, tolerance)

    def attention(
        self, attend: Callable[..., Any], heads: tuple[int, int], width: int, *, share: bool, sinks: bool = False
    ) -> None:
        """`heads` are those of queries and of keys."""
        long = np.arange(self._tokens, dtype=np.int32)
        # One example forks from another, one is a prefix of it, and one is a copy.
        rows = [long, np.concatenate((long[:5], long[9:])), long[:7], long[3:5], long]
        batch = collate([[Tokens(row, row < 0)] for row in rows], self._device, padded=False, share=share)
        spans = batch.spans
        assert spans is not None
        everything = torch.arange(sum(spans.lengths), device=self._device)
        source, kept = (everything if index is None else index for index in (spans.source, spans.kept))
        states = [self._random(1, len(kept), count, width) for count in (*heads, heads[1])]
        states += [1 + self._random(heads[0])] if sinks else []
        for window in (None, 6):

            def ours(*qkv: torch.Tensor, window: int | None = window) -> Any:
                by_head = (part.transpose(1, 2) for part in qkv[:3])
                options = {"scaling": 0.9 * width**-0.5, "sliding_window": window} | (
                    {"s_aux": qkv[3]} if sinks else {}
                )
                return attend(None, *by_head, None, spans=spans, **options)[0]

            def plain(*qkv: torch.Tensor, window: int | None = window) -> torch.Tensor:
                q, k, v = (part[0, source].repeat_interleave(heads[0] // part.shape[2], dim=1) for part in qkv[:3])
                blocks = (torch.ones(n, n).tril().triu(1 - (window or n)) for n in spans.lengths)
                hidden = (torch.block_diag(*blocks) == 0).to(self._device)
                scores = (torch.einsum("qhd,khd->hqk", q, k) * 0.9 * width**-0.5).masked_fill(hidden, -torch.inf)
                if sinks:
                    scores = torch.cat((scores, qkv[3][:, None, None].expand(-1, len(q), 1)), dim=2)
                return torch.einsum("hqk,khd->qhd", scores.softmax(-1)[..., : len(k)], v)[None, kept]

            self._compare(ours, plain, states)

    def lora(self, products: dropout.Products, widths: tuple[int, int], rank: int, rate: float) -> None:
        """`widths` are the layer's inputs and outputs."""
        rows = send(dropout.token_keys(np.arange(self._tokens, dtype=np.int32), 1), self._device)
        mask = dropout.Mask(rows, send(dropout.column_keys(widths[0], 0), self._device), dropout.threshold(rate))
        # A small frozen matrix lets the adapter's part show.
        weight = self._random(*widths[::-1], spread=0.1 * widths[0] ** -0.5)
        call = lora.Call(nn.Linear(1, 1), 2.0, mask, products)
        adapters = self._dtype if self._sharded else torch.float32
        x = self._random(self._tokens, widths[0])
        down = self._random(rank, widths[0], spread=widths[0] ** -0.5, dtype=adapters)
        up = self._random(widths[1], rank, spread=rank**-0.5, dtype=adapters)

        def ours(x: torch.Tensor, down: torch.Tensor, up: torch.Tensor) -> Any:
            return lora.Adapted.apply(x, None, weight, None, down, up, call)

        def plain(x: torch.Tensor, down: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
            return x @ weight.float().T + 2.0 * (x * mask.kept()) @ down.T @ up.T

        self._compare(ours, plain, (x, down, up))
        # A first layer's input needs no gradient, and another kernel is compiled for that.
        self._compare(partial(ours, x), partial(plain, x.float()), (down, up))

    def joint(self, products: joint.Products, kind: joint.Kind, widths: Sequence[int]) -> None:
        """`widths` are the layers' outputs."""
        rows = send(dropout.token_keys(np.arange(self._tokens, dtype=np.int32), 1), self._device)
        columns = send(np.stack([dropout.column_keys(kind.inputs, n) for n in range(len(widths))]), self._device)
        mask, count = dropout.Mask(rows, columns, dropout.threshold(kind.rate)), len(widths)
        # The adapters' part must show, and beside it in FP8 the frozen part.
        spread = (1.0 if kind.in_fp8 else 0.1) * kind.inputs**-0.5
        weights = [self._random(width, kind.inputs, spread=spread) for width in widths]
        biases = [self._random(width) for width in widths if kind.biased]
        call = joint.Call([nn.Linear(1, 1) for _ in widths], 2.0, mask, products, None, kind.in_fp8)
        adapters = self._dtype if self._sharded else torch.float32
        x = self._random(self._tokens, kind.inputs)
        downs = [self._random(kind.rank, kind.inputs, spread=kind.inputs**-0.5, dtype=adapters) for _ in widths]
        ups = [self._random(width, kind.rank, spread=kind.rank**-0.5, dtype=adapters) for width in widths]
        # An adapter may lie in memory by columns.
        downs[0], ups[0] = downs[0].T.contiguous().T, ups[0].T.contiguous().T

        def ours(x: torch.Tensor, *trained: torch.Tensor) -> Any:
            return joint.Adapted.apply(call, x, None, *trained, *weights, *biases)

        def plain(x: torch.Tensor, *trained: torch.Tensor) -> tuple[torch.Tensor, ...]:
            dropped = (x * mask._replace(columns=keys).kept() for keys in columns)
            return tuple(
                x @ weights[n].float().T
                + 2.0 * own @ trained[n].T @ trained[count + n].T
                + (biases[n] if biases else 0)
                for n, own in enumerate(dropped)
            )

        tolerance = _FP8_TOLERANCE if kind.in_fp8 else 0.0
        self._compare(ours, plain, (x, *downs, *ups), tolerance)
        self._compare(partial(ours, x), partial(plain, x.float()), (*downs, *ups), tolerance)

    def pair(self, shape: tuple[int, int]) -> None:
        """`shape` is that of each matrix."""
        x, matrices = self._random(self._tokens, shape[1]), self._random(2, *shape, spread=shape[1] ** -0.5)
        outputs = self._random(2, self._tokens, shape[0])
        plain = outputs.float() + x.float() @ matrices.float().mT
        pairs.add_products(outputs.unbind(), x, matrices.unbind())
        self._agree("an output", outputs, plain)

    def fp8(self, products: fp8.Products, widths: tuple[int, int]) -> None:
        """`widths` are a layer's inputs and outputs. Its numbers are far from 1, so that a lost scale shows."""
        x, layer = self._random(self._tokens, widths[0], spread=900.0), nn.Linear(1, 1)
        for dtype in {self._dtype, torch.float32}:
            inputs = (x, self._random(*widths[::-1], spread=1e-4, dtype=dtype))
            self._compare(
                lambda x, weight: fp8.Linear.apply(x, weight, layer, products),
                functional.linear,
                inputs,
                _FP8_TOLERANCE,
            )

    def head(self, cross_entropy: head.CrossEntropy, vocabulary: int, cap: float) -> None:
        logits = self._random(7, vocabulary, spread=5.0)
        targets = torch.linspace(0, vocabulary - 1, len(logits), device=self._device).long()
        wide = logits.to(torch.float32, copy=True).requires_grad_()
        with torch.enable_grad():
            plain = head.of_logits(cap * (wide / cap).tanh() if cap else wide, targets)
        (grad,) = torch.autograd.grad(plain.total, wide)
        for gradient in (False, True):
            chunk = cross_entropy(logits.clone(), targets, cap, gradient)
            # These are float32 in any format, so the tolerance is on the probabilities.
            self._agree("a probability", ((chunk.picked - chunk.log_sums)[:, 0] - plain.each).exp(), wide.new_ones(7))
        assert chunk.grad is not None
        self._agree("a gradient", chunk.grad, -grad)

    def norm(self, norm: layers.Norm, module: Any) -> None:
        (width,), (epsilon, offset) = module.weight.shape, layers.norm_settings(module)
        # Liger has another kernel for very many narrow rows, as when each head is normed.
        counts = (self._tokens, 40001) if width <= 256 and self._device.type == "cuda" else (self._tokens,)
        weight = self._random(width, dtype=self._dtype if self._sharded else module.weight.dtype)

        def ours(x: torch.Tensor, weight: torch.Tensor = weight) -> torch.Tensor:
            return norm(x, weight, epsilon, offset)

        def plain(x: torch.Tensor, weight: torch.Tensor = weight) -> Any:
            return torch.func.functional_call(module, {"weight": weight.float()}, (x,))

        # A norm follows either a product or the sum of the layers so far, which is in the weights' format.
        for rows, dtype in itertools.product(counts, {self._dtype, weight.dtype}):
            x = self._random(1, rows, width, dtype=dtype)
            self._compare(ours, plain, (x, weight) if module.weight.requires_grad else (x,))

    def rotary(
        self, rotate: layers.Rotate, own: layers.Rotate, heads: tuple[int, int], width: int, rotated: int
    ) -> None:
        """`rotated` is how much of a head's `width` turns."""
        angles = self._random(1, self._tokens, rotated // 2, spread=3.0, dtype=torch.float32).repeat(1, 1, 2)
        states = [self._random(1, self._tokens, count, width).transpose(1, 2) for count in heads]
        for dtype in {self._dtype, torch.float32}:
            cos, sin = angles.cos().to(dtype), angles.sin().to(dtype)
            self._compare(
                lambda q, k, cos=cos, sin=sin: rotate(q, k, cos, sin),
                lambda q, k, cos=cos, sin=sin: own(q, k, cos.float(), sin.float()),
                states,
            )

    def gating(self, chosen: gating.Gating, activation: nn.Module, width: int) -> None:
        inputs = [self._random(self._tokens, width, spread=2.0) for _ in range(2)]
        self._compare(
            lambda gate, up: gating.Gated.apply(gate, up, chosen), lambda gate, up: activation(gate) * up, inputs
        )

    def update(self, update: rounding.Update) -> None:
        """The steps are far below the weights' precision, so they agree only if the same weights were rounded up."""
        count = 20011
        start, grad, mean, root = (self._random(count, spread=0.02, dtype=torch.bfloat16) for _ in range(4))
        group = {"lr": 3e-5, "weight_decay": 20.0, "eps": 1e-3, "betas": (0.9, 0.999)}
        results = []
        for function in (update, rounding.plain_update):
            weight, step = start.clone(), torch.full((), 300.0, device=self._device)
            state = {"step": step, "exp_avg": mean.clone(), "exp_avg_sq": root.square()}
            function(weight, grad, state, group | {"amsgrad": False, "maximize": False}, (1 << 31) - count // 2)
            results.append((weight, state["exp_avg"], state["exp_avg_sq"]))
        for what, ours, plain in zip(("weights", "first moments", "second moments"), *results, strict=True):
            if (share := float((ours != plain).float().mean())) > 0.005:
                raise MismatchError(f"{share:.1%} of the {what} differ from plain PyTorch's")

    def four_bit(self, expand: four_bit.Expand) -> None:
        from bitsandbytes.functional import quantize_4bit

        matrices = [self._random(rows, 1088, spread=0.02) for rows in (self._tokens, 5, 8)]
        for kind, twice in itertools.product(("nf4", "fp4"), (False, True)):
            packed = [quantize_4bit(matrix, quant_type=kind, compress_statistics=twice) for matrix in matrices]
            for pair in zip(expand(packed, self._dtype), four_bit.expand_each(packed, torch.float32), strict=True):
                self._agree("an expanded matrix", *pair)

    def delta_rule(self, fused: Callable[..., Any], plain: Callable[..., Any], layer: Any) -> None:
        rows, heads = (2, self._tokens), layer.num_v_heads
        keys = [self._random(*rows, layer.num_k_heads, layer.head_k_dim) for _ in range(2)]
        values, strengths = self._random(*rows, heads, layer.head_v_dim), self._random(*rows, heads).sigmoid()
        decays = -self._random(*rows, heads, spread=0.3, dtype=torch.float32).abs()

        def call(function: Callable[..., Any], q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *gates: Any) -> Any:
            return function(q, k, v, g=gates[0], beta=gates[1], use_qk_l2norm_in_kernel=True)[0]

        self._compare(partial(call, fused), partial(call, plain), (*keys, values, decays, strengths))
