"""The CUDA C++ kernels, on the tensors' device and its current stream."""

import torch


def obstacle(device: torch.device) -> str:
    return f"the tensors are on {device}" if device.type != "cuda" else "the CUDA kernels were not built"
