"""Keeps PyTorch's attention off cuDNN, which it prefers on Hopper and Blackwell cards.

cuDNN plans anew for every shape, which makes decoding crawl. Some releases also garble decoding on a B200 (PyTorch
issue 193893), and give NaN gradients for a mask whose length is 64 modulo 128 (issue 196678).
"""

import torch


def avoid_attention() -> None:
    """Whatever loads a model calls this first."""
    torch.backends.cuda.enable_cudnn_sdp(False)
