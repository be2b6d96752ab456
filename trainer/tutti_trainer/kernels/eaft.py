"""Entropy-adaptive fine-tuning: a token's loss counts by how unsure the model is among its likeliest tokens."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from tutti_trainer.kernels.head import Chunk, CrossEntropy, Head, is_matrix
from tutti_trainer.spec.config import Train
from tutti_trainer.spec.errors import InputError


def weighing(head: Head | None, model: Any, train: Train) -> Head:
    """A head whose log-probabilities come multiplied by their weights, through which no gradient flows."""
    if not head or not is_matrix(model.get_output_embeddings()):
        message = "use_eaft needs tutti's own head, which takes a listed family and a plain matrix without an adapter"
        raise InputError(message, "Remove use_eaft, attn_implementation: eager, or lm_head from the adapter.")
    return replace(head, cross_entropy=partial(_weighed, head.cross_entropy, train.eaft_k, train.eaft_alpha))


def _weighed(
    plain: CrossEntropy, k: int, alpha: float, logits: torch.Tensor, targets: torch.Tensor, cap: float, gradient: bool
) -> Chunk:
    likeliest = logits.topk(min(k, logits.shape[1])).values.float()
    if cap:
        likeliest = cap * (likeliest / cap).tanh()
    weights = torch.special.entr(likeliest.softmax(1)).sum(1, keepdim=True) ** alpha
    picked, log_sums, grad = plain(logits, targets, cap, gradient)
    return Chunk(picked * weights, log_sums * weights, None if grad is None else grad.mul_(weights))
