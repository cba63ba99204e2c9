"""Explains operands that do not fit together, and mends those that torch allows."""

from typing import Any

import torch
from torch import Tensor

from fusednll.core.call import Call, Operand, Operands, by_name
from fusednll.core.internals import FakeTensor, FunctionalTensor, unwrapped
from fusednll.core.shapes import broadcasts
from fusednll.families import FAMILIES

_SPARSE = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)


def has_own_dispatch(operand: Operand) -> bool:
    """True for tensor subclasses that know torch's operators but not ours."""
    if type(operand) is Tensor or not isinstance(operand, Tensor):
        return False
    is_traced = isinstance(operand, FakeTensor | FunctionalTensor)
    return not is_traced and type(operand).__torch_dispatch__ is not Tensor.__torch_dispatch__


def dense(x: Any) -> Any:
    """A loss has a term for every element, so a sparse operand's zeros are needed too."""
    return x.to_dense() if isinstance(x, Tensor) and x.layout in _SPARSE else x


def savable(x: Tensor) -> Tensor:
    """Autograd refuses to save a tensor made under inference mode, because it could not notice an edit."""
    return x.clone() if unwrapped(x).is_inference() else x


def reconcile(call: Call, operands: Operands) -> Operands:
    """Raises unless the tensors broadcast and share a device. A 0-dim CPU tensor joins the others' device."""
    tensors = [(name, x) for name, x in by_name(call, operands).items() if isinstance(x, Tensor)]
    placed = [(name, x) for name, x in tensors if not (x.ndim == 0 and x.is_cpu)] or tensors
    first_name, device = placed[0][0], placed[0][1].device
    for name, x in placed:
        if x.device != device:
            raise RuntimeError(f"{name} is on {x.device}, but {first_name} is on {device}")

    inputs = [(name, x) for name, x in tensors if name in FAMILIES[call.family].inputs]
    for index, (name, x) in enumerate(inputs):
        for other_name, other in inputs[:index]:
            if not broadcasts(x.shape, other.shape):
                raise RuntimeError(
                    f"{other_name} of shape {tuple(other.shape)} and {name} of shape {tuple(x.shape)} "
                    "do not broadcast"
                )
    if all(x.device == device for _, x in tensors):
        return operands
    return tuple(_moved(x, device) if isinstance(x, Tensor) and x.device != device else x for x in operands)


def _moved(scalar: Tensor, device: torch.device) -> Tensor:
    # Unlike a copy, an elementwise kernel takes a CPU scalar by value: no waiting, and safe to capture.
    return torch.ones((), dtype=scalar.dtype, device=device) * scalar
