"""The Triton kernels."""

import torch


def obstacle(device: torch.device) -> str:
    return "the Triton kernels are not written yet"
