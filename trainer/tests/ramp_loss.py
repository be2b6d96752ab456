"""A user's loss that is wrong unless it gets each example's tokens whole and in order."""

import torch


def ramp(log_probs, row):
    return -(log_probs * torch.linspace(0.5, 2, len(log_probs), device=log_probs.device)).sum()
