"""Runs a user's function on small tensors, and records what torch's dispatcher is asked to do."""

import contextvars
import threading
from collections.abc import Callable, Container
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fusednll.core.arguments import rounded
from fusednll.core.internals import PlainDispatchMode
from fusednll.custom.graph import Node, Term, ordered
from fusednll.custom.operators import OPERATORS, Unsupported, as_condition, as_number

_VIEWS = ("alias", "expand", "view", "_unsafe_view")  # Understood where they keep the shape.
# These take only a shape and a dtype from their first argument.
_FILLED_ALIKE = ("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full")
_BRANCH = "a value in Python, as `if`, `float`, `max` or the `math` module would. Choose with torch.where"
_READING_VALUES = ("item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__")
_CAPTURED = "a tensor that it captured. Pass that as a parameter, or capture a Python number"
_UNKNOWN = "which is not among the elementwise operations that it may use"
_GIVING_VALUES = ("_local_scalar_dense", "is_nonzero", "equal", "allclose")


def trace(
    function: Callable[..., object],
    inputs: int,
    shape: tuple[int, ...],
    dtype: torch.dtype,
    bools: Container[int],
) -> Term:
    """The function's result, from as many input nodes. Raises `Unsupported` for what the graph cannot hold.

    Its arguments have that shape and dtype, but those in the slots `bools` are bool.

    It runs on a thread of its own, which has none of the caller's state: torch may be compiling, exporting,
    transforming, casting or in inference mode there.
    """
    outcome: Future[Term] = Future()

    def run() -> None:
        try:
            outcome.set_result(_record(function, inputs, _Recorder(shape, dtype), bools))
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), name="fusednll tracer")
    thread.start()
    thread.join()
    return outcome.result()


def _record(
    function: Callable[..., object], inputs: int, recorder: "_Recorder", bools: Container[int]
) -> Term:
    arguments = []
    for slot in range(inputs):
        x, node = (
            torch.full(recorder.shape, 0.5, dtype=recorder.dtype, device="cpu"),
            Node("input", slot=slot),
        )
        arguments.append(x.bool() if slot in bools else x)
        recorder.note(arguments[-1], _Memory(as_condition(node) if slot in bools else node))
    with recorder, _Namer(recorder):
        result = function(*arguments)
    if not isinstance(result, Tensor) or not result.is_floating_point():
        found = result.dtype if isinstance(result, Tensor) else type(result).__name__
        raise Unsupported(f"{found} as its result, which must be one floating-point tensor")
    loss = recorder.term(result)
    for node in ordered(loss):
        if node in recorder.refusals:
            raise recorder.refusals[node]
    return loss


@dataclass
class _Memory:
    """What a tensor and its views hold."""

    term: Term | None  # None if no input affects it: then the tensor's own values are right.
    is_detached: bool = False  # It is shared with a tensor that has another gradient.


class _Recorder(PlainDispatchMode):
    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        super().__init__()
        self.shape, self.dtype = shape, dtype
        self.called = ""  # The function of torch's that is under way.
        self.refusals: dict[Node, Unsupported] = {}  # For nodes that the result must not depend on.
        self._known: dict[int, tuple[Tensor, _Memory]] = {}  # A tensor that is kept keeps its id.

    def note(self, x: Tensor, memory: _Memory) -> None:
        self._known[id(x)] = x, memory

    def memory(self, x: Tensor) -> _Memory:
        if id(x) not in self._known:
            raise Unsupported(_CAPTURED)
        return self._known[id(x)][1]

    def term(self, x: Any) -> Any:
        """Of an operator's argument. A number is rounded, so that the reference sees the kernels' own."""
        if isinstance(x, list | tuple):
            return [self.term(each) for each in x]
        if not isinstance(x, Tensor):
            return rounded(float(x), self.dtype) if isinstance(x, int | float) else x
        if (term := self.memory(x).term) is not None:
            return as_number(term)
        if x.numel() != 1 and not (x.shape == self.shape and x.isclose(x.flatten()[0], 0, 0, True).all()):
            raise Unsupported(
                f"a constant of shape {tuple(x.shape)}, where only a single number has a meaning"
            )
        return self.term(x.flatten()[0].item())

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operator.overloadpacket.__name__, kwargs or {}
        if torch.Tag.nondeterministic_seeded in operator.tags:
            raise self._refusal(name, "which is random")
        # How torch's distributions check their arguments, also where they are told not to. The declared
        # domains take the place of that.
        if name == "_is_all_true":
            return self._make_constant(name, torch.tensor(True), [])
        # `torch.tensor` shows its result here, and not before.
        tensors = [] if name == "lift_fresh" else _tensors_in([*args, *kwargs.values()])
        memories = [self.memory(x) for x in tensors]
        if name in _FILLED_ALIKE or all(memory.term is None for memory in memories):
            return self._make_constant(name, operator(*args, **kwargs), tensors)

        is_in_place, name = name.endswith("_") and not name.endswith("__"), name.removesuffix("_")
        if name not in OPERATORS and torch.Tag.pointwise in operator.tags:
            return self._put_off(name, operator(*args, **kwargs))
        self._require_understood(name, operator, args, kwargs)
        result = operator(*args, **kwargs)
        value = result[0] if name == "log_sigmoid_forward" else result
        if value.shape != self.shape:
            raise self._refusal(name, "which changes the shape")
        if name in _VIEWS and value.dtype is args[0].dtype:
            self.note(value, memories[0])
            return result
        self._require_plain_type(name, value.dtype, tensors)
        term = OPERATORS[name](*self.term(args), **{key: self.term(x) for key, x in kwargs.items()})
        term = as_condition(term) if value.dtype is torch.bool else term
        if not is_in_place:
            self.note(value, _Memory(term, is_detached=name == "detach"))
            memories[0].is_detached |= name == "detach"
        elif memories[0].is_detached:
            raise self._refusal(name + "_", "on memory that `detach` or a view of a constant shares")
        else:
            memories[0].term = term
        return result

    def _make_constant(self, name: str, result: Any, sources: list[Tensor]) -> Any:
        """Any operator will do, because torch computes it here and now."""
        if "empty" in name:
            raise self._refusal(name, "whose values are not set")
        for x in _tensors_in([result]):
            if id(x) not in self._known:
                self.note(x, _Memory(None))
                for source in sources:
                    if source.untyped_storage().data_ptr() == x.untyped_storage().data_ptr():
                        self.memory(x).is_detached = self.memory(source).is_detached = True
        return result

    def _put_off(self, name: str, result: Any) -> Any:
        """An operator that the graph lacks does no harm if it only serves a check."""
        unknown = Node("unknown")
        self.refusals[unknown] = self._refusal(name, _UNKNOWN)
        if not isinstance(result, Tensor) or id(result) in self._known:  # Python has it, or it was in place.
            raise self.refusals[unknown]
        self.note(result, _Memory(unknown))
        return result

    def _require_understood(self, name: str, operator: Any, args: Any, kwargs: Any) -> None:
        if name in _GIVING_VALUES:
            raise self._refusal(name, f"to get {_BRANCH}")
        if operator.namespace != "aten" or (name not in OPERATORS and name not in _VIEWS):
            raise self._refusal(name, _UNKNOWN)
        if "out" in kwargs:
            raise self._refusal(name, "with `out`")
        if not torch.is_grad_enabled():
            raise self._refusal(
                name, "under no_grad or in an autograd Function. Stop a gradient with `detach`"
            )
        if name == "index_put" and not (
            [getattr(x, "dtype", None) for x in args[1]] == [torch.bool]
            and args[1][0].shape == self.shape
            and args[2].ndim == 0
        ):
            raise self._refusal(name, "other than to set one number where a condition holds")

    def _require_plain_type(self, name: str, dtype: torch.dtype, sources: list[Tensor]) -> None:
        """The graph computes everything in one type, so it must not matter what rounds."""
        if name in _VIEWS or (name.startswith("bitwise") and dtype is not torch.bool):
            raise self._refusal(name, "on the bits of a number")
        is_exact = dtype in (torch.int32, torch.int64) and not any(x.is_floating_point() for x in sources)
        if dtype is torch.float64 and self.dtype is not dtype:
            raise self._refusal(name, "to get torch.float64. It is computed in that only if an input has it")
        if dtype not in (torch.bool, torch.float32, torch.float64) and not is_exact:
            raise self._refusal(name, f"to get {dtype}")

    def _refusal(self, name: str, reason: str) -> Unsupported:
        within = f" (in {self.called})" if self.called.strip("_") not in ("", name.strip("_")) else ""
        return Unsupported(f"{name}{within}, {reason}")


class _Namer(TorchFunctionMode):
    """Sees what the dispatcher does not: the name that the user wrote, and direct reads of memory."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = self.recorder.called = getattr(function, "__name__", "")
        if name in _READING_VALUES and self.recorder.memory(args[0]).term is not None:
            raise Unsupported(f"{name.strip('_')}, to get {_BRANCH}")
        return function(*args, **(kwargs or {}))


def _tensors_in(values: Any) -> list[Tensor]:
    if isinstance(values, list | tuple):
        return [x for each in values for x in _tensors_in(each)]
    return [values] if isinstance(values, Tensor) else []
