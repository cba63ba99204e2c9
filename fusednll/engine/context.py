"""Whether torch is watching or transforming this thread, so that a raw-pointer kernel would mislead it."""

import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch


def is_transformed() -> bool:
    """Under torch.func or forward-mode AD, where an operator's tangent would silently be 0."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_intercepted() -> bool:
    """Under make_fx, jit.trace, fake tensors or another dispatch mode, which would see only `torch.empty`."""
    if torch._C._len_torch_dispatch_stack() > 0 or torch._C._is_tracing():
        return True
    # Export's modes have a stack of their own. The first test is quick, but any thread can make it true.
    return is_in_torch_dispatch_mode() and torch._C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH)


def saved_tensors_are_hooked() -> bool:
    """Under checkpointing or offloading."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
