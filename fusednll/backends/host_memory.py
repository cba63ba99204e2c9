"""Small host buffers that kernels write and Python reads without synchronising."""

import torch


class HostBuffer:
    """One tensor for each device type, pinned for a GPU. Never freed: a CUDA graph may hold its address."""

    def __init__(self, size: int, value: float, dtype: torch.dtype) -> None:
        self._size, self._value, self._dtype = size, value, dtype
        self.tensors: dict[str, torch.Tensor] = {}

    def get(self, device: torch.device) -> torch.Tensor | None:
        """None if it would have to be allocated during graph capture, which forbids that."""
        if device.type not in self.tensors:
            pinned = device.type == "cuda"
            if pinned and torch.cuda.is_current_stream_capturing():
                return None
            with torch.inference_mode(False):
                tensor = torch.full(
                    (self._size,), self._value, dtype=self._dtype, device="cpu", pin_memory=pinned
                )
            self.tensors.setdefault(device.type, tensor)
        return self.tensors[device.type]
