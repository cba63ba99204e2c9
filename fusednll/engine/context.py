"""Whether torch is watching or transforming the current thread, so that a raw-pointer kernel would mislead it."""

import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode


def is_transformed() -> bool:
    """Under torch.func or forward-mode AD, where an operator's tangent would silently be 0."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_intercepted() -> bool:
    """Under make_fx, jit.trace, fake tensors or another dispatch mode, which would see only `torch.empty`."""
    return is_in_torch_dispatch_mode() or torch._C._len_torch_dispatch_stack() > 0 or torch._C._is_tracing()


def saved_tensors_are_hooked() -> bool:
    """Under checkpointing or offloading."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
