"""Several named outputs of one model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from torch import Tensor
from torch.distributions import Distribution

from fusednll.distributions.containers import Container, tensors_in_torchs_classes

T = TypeVar("T")
PerOutput: TypeAlias = T | Mapping[str, T]  # One value for all of a Joint's outputs, or values by name.


@dataclass(init=False, repr=False, eq=False)
class Joint(Container):
    """Independent outputs, whose negative log-likelihoods add. Its outcomes are dicts, by output name."""

    _in_torchs_classes: list[Tensor] = tensors_in_torchs_classes(lambda joint: joint.outputs.values())  # noqa: RUF009

    def __init__(self, outputs: Mapping[str, Distribution] | None = None, /, **named: Distribution) -> None:
        if not (outputs is None or isinstance(outputs, Mapping)):
            raise TypeError(f"outputs must be a dict of distributions, not {type(outputs).__name__}")
        self.outputs = {**(outputs or {}), **named}
        if not self.outputs:
            raise ValueError("Joint needs at least one output")
        for name, distribution in self.outputs.items():
            if not isinstance(distribution, Distribution):
                raise TypeError(f"output {name!r} must be a Distribution, not {type(distribution).__name__}")

    def __getitem__(self, name: str) -> Distribution:
        return self.outputs[name]

    @property
    def mode(self) -> dict[str, Tensor]:
        return {name: distribution.mode for name, distribution in self.outputs.items()}

    @property
    def mean(self) -> dict[str, Tensor]:
        return {name: distribution.mean for name, distribution in self.outputs.items()}

    def sample(self, sample_shape: Sequence[int] = ()) -> dict[str, Tensor]:
        return {name: distribution.sample(tuple(sample_shape)) for name, distribution in self.outputs.items()}

    def arguments_by_output(self, target: Mapping[str, Tensor], **options: Any) -> dict[str, dict[str, Any]]:
        """A dict gives values to the outputs that it names. Any other option applies to every output."""
        if not isinstance(target, Mapping):
            raise TypeError(
                f"target must be a dict with the keys {list(self.outputs)}, not {type(target).__name__}"
            )
        if missing := [name for name in self.outputs if name not in target]:
            raise ValueError(f"target lacks the outputs {missing}")
        arguments: dict[str, dict[str, Any]] = {name: {} for name in self.outputs}
        for option, value in {"target": target, **options}.items():
            values = value if isinstance(value, Mapping) else {name: value for name in self.outputs}  # noqa: C420
            for name, own in values.items():
                if name not in arguments:
                    raise ValueError(f"{option} names {name!r}, but the outputs are {list(self.outputs)}")
                arguments[name][option] = own
        return arguments

    def __repr__(self) -> str:
        return f"Joint({', '.join(f'{name}={distribution}' for name, distribution in self.outputs.items())})"
