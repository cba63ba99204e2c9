"""What a program is made of: a family, and wrappers around it that are each written once for all bases."""

from collections.abc import Sequence
from typing import ClassVar

from fusednll.families import FAMILIES, Interval
from fusednll.programs.builder import ONE, Builder, Register, Terms
from fusednll.programs.stages import chain_rule, wrappers


class Unfusable(ValueError):
    """Says why a nesting has no program."""


class Layer:
    """Its `inputs` are its parameters and then the target. `mask` is as in `Builder`."""

    parameters: tuple[str, ...]
    domains: dict[str, Interval]
    stand_ins: dict[str, float]
    optional: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    counts = False  # Any outcome has a probability, and not a density.
    has_atoms = False  # Some outcomes have.
    has_rows = False
    event_inputs: int | None = None  # If a row is one outcome: how many of the first inputs vary along it.

    def loss(self, build: Builder, inputs: Sequence[Register], mask: Register | None) -> Terms:
        raise NotImplementedError

    def tail(self, build: Builder, inputs: Sequence[Register], side: Register, mask: Register) -> Terms:
        """-log P(Y >= y) where `side` is 1, and -log P(Y <= y) where it is -1."""
        raise Unfusable(f"the tails of {type(self).__name__} have no kernel")

    def asked_behind_gate(self, build: Builder, inputs: Sequence[Register], kept: Register) -> Register:
        """`kept`, without the zeros that this layer cannot have given."""
        return kept if self.counts else build.stage(wrappers.past_hurdle, kept, inputs[-1])


class Plain(Layer):
    def __init__(self, name: str) -> None:
        family = FAMILIES[name]
        if family.drop_in or family.is_part:
            raise Unfusable(f"{name} is not a likelihood")
        self.name, self.parameters, self.optional = name, family.parameters, family.optional
        self.domains, self.stand_ins, self.options = family.domains, family.stand_ins, family.options
        # Whoever gives a loss makes it infinite at a 0 that cannot occur.
        self.counts = self.has_atoms = family.counts or name == "given"

    def loss(self, build: Builder, inputs: Sequence[Register], mask: Register | None) -> Terms:
        return build.family(self.name, inputs, mask)

    def tail(self, build: Builder, inputs: Sequence[Register], side: Register, mask: Register) -> Terms:
        if f"{self.name}_tail" not in FAMILIES:
            raise Unfusable("this family's tails have no kernel")
        *parameters, y = inputs
        loss, (*gradients, _, y_gradient) = build.family(f"{self.name}_tail", [*parameters, side, y], mask)
        return Terms(loss, [*gradients, y_gradient])


class Wrapper(Layer):
    own: ClassVar[dict[str, float]]  # Its parameters, which follow the base's, and their stand-ins.
    moves_target: ClassVar[bool] = False  # The base's domain does not hold for the wrapper's target.

    def __init__(self, base: Layer) -> None:
        self.base, self.parameters, self.optional = base, base.parameters, base.optional
        self.domains = {x: y for x, y in base.domains.items() if not (x == "target" and self.moves_target)}
        self.stand_ins = dict(base.stand_ins)
        for name, stand_in in self.own.items():
            while name in self.parameters:
                name = f"outer_{name}"
            self.parameters, self.stand_ins[name] = (*self.parameters, name), stand_in
        self.counts, self.has_atoms = base.counts, base.has_atoms
        self.has_rows, self.event_inputs = base.has_rows, base.event_inputs

    def _split(self, inputs: Sequence[Register]) -> tuple[Sequence[Register], Sequence[Register], Register]:
        """The base's parameters, its own, and the target."""
        count = len(self.base.parameters)
        return inputs[:count], inputs[count:-1], inputs[-1]


def chained(build: Builder, share: Register, gradients: Sequence[Register]) -> list[Register]:
    return [build.stage(chain_rule.chained, share, x) for x in gradients]


class ZeroInflated(Wrapper):
    own: ClassVar = {"logits": 0.0}

    def __init__(self, base: Layer) -> None:
        super().__init__(base)
        self.has_atoms = True

    def loss(self, build: Builder, inputs: Sequence[Register], mask: Register | None) -> Terms:
        parameters, (logits,), y = self._split(inputs)
        kept = build.kept(mask)
        asked = self.base.asked_behind_gate(build, [*parameters, y], kept)
        base_loss, base_gradients = self.base.loss(build, [*parameters, y], asked)
        if asked != kept:
            base_loss = build.stage(wrappers.impossible_unless, asked, base_loss)
        loss, (share, logit_gradient, _) = build.family("zero_inflated", [base_loss, logits, y], mask)
        *gradients, y_gradient = chained(build, share, base_gradients)
        return Terms(loss, [*gradients, logit_gradient, y_gradient])

    def asked_behind_gate(self, build: Builder, inputs: Sequence[Register], kept: Register) -> Register:
        return kept


class Affine(Wrapper):
    own: ClassVar = {"loc": 0.0, "scale": 1.0}
    moves_target = True

    def __init__(self, base: Layer) -> None:
        if base.has_atoms:
            raise Unfusable("Affine needs a continuous base")
        super().__init__(base)

    def loss(self, build: Builder, inputs: Sequence[Register], mask: Register | None) -> Terms:
        return self._terms(build, inputs, ONE, mask)

    def tail(self, build: Builder, inputs: Sequence[Register], side: Register, mask: Register) -> Terms:
        return self._terms(build, inputs, side, mask)

    def _terms(
        self, build: Builder, inputs: Sequence[Register], side: Register, mask: Register | None
    ) -> Terms:
        parameters, (loc, scale), y = self._split(inputs)
        z, kept = build.stage(wrappers.standardised, loc, scale, y), build.kept(mask)
        if side == ONE:
            base = self.base.loss(build, [*parameters, z], kept)
        else:
            base = self.base.tail(
                build, [*parameters, z], build.stage(wrappers.turned_side, scale, side), kept
            )
        *gradients, slope = base.gradients
        loss, own = build.family("affine", [base.loss, slope, z, loc, scale, side, y], mask)
        share, _, _, loc_gradient, scale_gradient, _, y_gradient = own
        if mask is None:  # Further in, the share is 1.
            gradients = chained(build, share, gradients)
        return Terms(loss, [*gradients, loc_gradient, scale_gradient, y_gradient])


class Censored(Wrapper):
    own: ClassVar = {"lower": -1e30, "upper": 1e30}
    moves_target = True

    def __init__(self, base: Layer) -> None:
        super().__init__(base)
        self.has_atoms = True

    def loss(self, build: Builder, inputs: Sequence[Register], mask: Register | None) -> Terms:
        parameters, bounds, y = self._split(inputs)
        seen, hidden, side, point, width = build.stages(wrappers.censoring, *bounds, build.kept(mask), y)
        density_loss, (*of_density, density_slope) = self.base.loss(build, [*parameters, point], seen)
        tail_loss, (*of_tail, tail_slope) = self.base.tail(build, [*parameters, point], side, hidden)
        loss, (share, *_) = build.family("censored", [density_loss, tail_loss, width, y], mask)
        pairs = zip(of_density, of_tail, strict=True)
        gradients = [build.stage(chain_rule.both_chained, share, *pair) for pair in pairs]
        gradients += build.stages(wrappers.bound_gradients, *bounds, side, share, tail_slope)
        return Terms(loss, [*gradients, *chained(build, share, [density_slope])])

    def asked_behind_gate(self, build: Builder, inputs: Sequence[Register], kept: Register) -> Register:
        _, bounds, y = self._split(inputs)
        return build.stage(wrappers.past_hurdle_or_bound, *bounds, kept, y)
