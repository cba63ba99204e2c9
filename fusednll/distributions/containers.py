"""Lets torch find the tensors inside our objects, which DDP and FSDP must do with a model's outputs.

Some of torch's searches go by pytrees and others by dataclass fields, so each object is both.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.distributions import Distribution, Transform

from fusednll.core.internals import InverseTransform, register_pytree_node
from fusednll.engine.guards import guard_chosen_classes

_REGISTERED: set[type] = set()


def as_pytree(cls: type) -> type:
    """Its leaves are all the tensors that its attributes hold, at any depth."""
    _REGISTERED.add(cls)
    register_pytree_node(cls, _flatten_node, _unflatten)
    return cls


def flatten(root: object) -> tuple[list[Tensor], Any]:
    """The tensors, and a plan of the rest. An object that is met twice, as a packed head is, stays one."""
    tensors: list[Tensor] = []
    objects: list[object] = []

    def plan(x: Any) -> tuple[Any, ...]:
        if isinstance(x, Tensor):
            tensors.append(x)
            return ("tensor",)
        if type(x) in (tuple, list):
            return "sequence", type(x), tuple([plan(each) for each in x])
        if type(x) is dict:
            return "dict", tuple(x), plan(tuple(x.values()))
        if not (type(x) in _REGISTERED or isinstance(x, (Distribution, Transform))):
            return "constant", x
        for index, earlier in enumerate(objects):
            if earlier is x:
                return "again", index
        objects.append(x)
        return "object", type(x), plan(x.__getstate__() if _chooses_its_state(x) else vars(x))

    return tensors, plan(root)


def _chooses_its_state(x: object) -> bool:
    """An inverse transform's state would leave out the transform that it inverts."""
    return type(x) is not InverseTransform and any(
        "__getstate__" in vars(each) for each in type(x).__mro__[:-1]
    )


def _flatten_node(node: object) -> tuple[list[Any], Any]:
    return vars(node).get("_other_leaves") or flatten(node)


def _unflatten(leaves: Iterable[Any], plan: Any) -> Any:
    leaves = list(leaves)
    node = _build(plan, iter(leaves), [])
    # vmap puts dimensions there, and looks for them again.
    if not all(isinstance(x, Tensor) for x in leaves):
        vars(node)["_other_leaves"] = leaves, plan
    return node


def _build(plan: tuple[Any, ...], tensors: Iterator[Tensor], objects: list[object]) -> Any:
    kind = plan[0]
    if kind == "tensor":
        return next(tensors)
    if kind == "sequence":
        return plan[1]([_build(each, tensors, objects) for each in plan[2]])
    if kind == "dict":
        return dict(zip(plan[1], _build(plan[2], tensors, objects), strict=True))
    if kind == "again":
        return objects[plan[1]]
    if kind == "constant":
        return plan[1]
    new = object.__new__(plan[1])
    objects.append(new)
    for name, value in _build(plan[2], tensors, objects).items():
        object.__setattr__(new, name, value)
    return new


@dataclasses.dataclass(init=False, repr=False, eq=False)
class Container:
    """For a class whose constructor's arguments are not its attributes. Its one field is all of those."""

    _attributes: dict[str, Any] = dataclasses.field(repr=False)

    def __init_subclass__(cls, only_a_base: bool = False, **options: Any) -> None:
        super().__init_subclass__(**options)
        as_pytree(cls)
        if "__init__" in vars(cls) and not only_a_base:
            cls.__init__ = _taking_attributes(cls.__init__)  # type: ignore[method-assign]


def _taking_attributes(initialise: Any) -> Any:
    """`dataclasses.replace` calls the constructor with the fields."""

    @functools.wraps(initialise)
    def __init__(self: Container, /, *arguments: Any, **named: Any) -> None:
        if is_dynamo_compiling():
            guard_chosen_classes()
        if named and "_attributes" in named:
            self._attributes = named["_attributes"]
        else:
            initialise(self, *arguments, **named)

    return __init__


Container._attributes = property(vars, lambda self, new: vars(self).update(new))  # type: ignore[assignment]


def tensors_in_torchs_classes(held: Callable[[Any], Iterable[Distribution]]) -> Any:
    """One more field for a Container of distributions, since a search through fields stops at torch's."""
    return property(
        lambda self: flatten([x for x in held(self) if not isinstance(x, Container)])[0], lambda self, _: None
    )
