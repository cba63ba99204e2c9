"""What happens when a part or a link is used as if it were a tensor."""

from collections.abc import Callable
from typing import Any, NoReturn

from torch import Tensor


def _refuse(self: "NotATensor", *_: object) -> NoReturn:
    raise TypeError(self.advice())


class NotATensor:
    """Every operator, torch function and tensor method gives an error that says what to write."""

    def advice(self) -> str:
        raise NotImplementedError

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = __matmul__ = __rmatmul__ = (
        _refuse
    )
    __neg__ = __pos__ = __abs__ = __lt__ = __le__ = __gt__ = __ge__ = __getitem__ = __float__ = _refuse

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> NoReturn:
        listed = [x for each in (*args, *(kwargs or {}).values()) for x in _items(each)]
        _refuse(next(x for x in listed if isinstance(x, NotATensor)))


def _items(argument: Any) -> Any:
    return argument if isinstance(argument, tuple | list) else (argument,)


def _missing(name: str) -> property:
    def refuse(self: NotATensor) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} has no {name}: {self.advice()}")

    return property(refuse)


# Not `__getattr__`, which would slow every attribute. The names left out are links' and parts' own.
for _name in dir(Tensor):
    if not _name.startswith("_") and _name not in ("name", "floor", "index"):
        setattr(NotATensor, _name, _missing(_name))
