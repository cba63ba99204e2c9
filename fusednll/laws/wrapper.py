"""What the laws that are made of another law share."""

from torch import Tensor

from fusednll.laws.law import Law


class Wrapper(Law):
    """It starts with its base's traits. A subclass gives `variance`, where a family gives `stddev`."""

    def __init__(self, base: Law, *parameters: Tensor) -> None:
        Law.__init__(self, *parameters)
        self.base = base
        self.has_atoms, self.is_count = base.has_atoms, base.is_count
        self.hides_counts, self.wraps = base.hides_counts, base.wraps

    def variance(self) -> Tensor:
        self._lacks("variance")

    def stddev(self) -> Tensor:
        return self.variance().sqrt()

    def require_line(self) -> None:
        if self.wraps:
            raise NotImplementedError(f"{type(self).__name__} of angles has no order and no moments")


def shaped_like(law: Law) -> Tensor:
    """Stands for a law's parameters, with no memory."""
    return law.constant(0.0).expand(law.shape)
