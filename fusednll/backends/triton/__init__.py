"""The Triton kernels, on the tensors' device and its current stream."""

import torch


def obstacle(device: torch.device) -> str:
    return "its launcher is not attached to the engine"
