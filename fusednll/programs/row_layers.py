"""The layers that normalise along a row. A program has at most one."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from fusednll.families.declaration import NON_NEGATIVE
from fusednll.programs.builder import EXP_LINK, Builder, Register, Terms
from fusednll.programs.layers import Layer, Unfusable, Wrapper, chained
from fusednll.programs.stages import chain_rule, rows


class _Normalised(NamedTuple):
    """softmax(x) is power / total."""

    peak: Register
    power: Register
    total: Register


def _normalise(build: Builder, x: Register) -> _Normalised:
    peak = build.stage(rows.finite_peak, build.maximum(x))
    power = build.stage(rows.exponentiated, x, peak)
    return _Normalised(peak, power, build.sum(power))


class _RowWrapper(Wrapper):
    def __init__(self, base: Layer) -> None:
        if base.has_rows:
            raise Unfusable("a kernel normalises along one dimension, once")
        super().__init__(base)
        self.has_rows = True


class Softmax(_RowWrapper):
    """A link. The base sees the logarithm of the softmax, under the Exp link, and keeps the call's mask."""

    own: ClassVar = {}

    def __init__(self, base: Layer, slot: int) -> None:
        super().__init__(base)
        self.slot, self.options = slot, base.options
        self.domains.pop(self.parameters[slot], None)

    def loss(self, build: Builder, inputs: Sequence[Register], mask: Register | None) -> Terms:
        if mask is not None:
            raise Unfusable("a Softmax must be a program's outermost layer")
        linked, raw = list(inputs), inputs[self.slot]
        peak, power, total = _normalise(build, raw)
        log_share = build.stage(rows.log_softmax, raw, peak, build.stage(rows.log_of_total, total))
        linked[self.slot] = log_share._replace(link=EXP_LINK)
        loss, (*gradients,) = self.base.loss(build, linked, None)
        pull = build.stage(rows.per_total, build.sum(gradients[self.slot]), total)
        gradients[self.slot] = build.stage(rows.softmax_gradient, gradients[self.slot], power, pull)
        return Terms(loss, gradients)


class Mixture(_RowWrapper):
    own: ClassVar = {"logits": 0.0}

    def __init__(self, base: Layer) -> None:
        super().__init__(base)
        self.event_inputs = len(self.parameters)

    def loss(self, build: Builder, inputs: Sequence[Register], mask: Register | None) -> Terms:
        parameters, (logits,), y = self._split(inputs)
        components = self.base.loss(build, [*parameters, y], build.kept(mask))
        prior = _normalise(build, logits)
        joint = _normalise(build, build.stage(rows.log_joint, logits, components.loss))
        bare = build.stage(rows.mixture_loss, prior.peak, prior.total, joint.peak, joint.total)
        loss, (factor, _) = build.family("given", [bare, y], mask)
        prior_pull, joint_pull = (build.stage(rows.per_total, factor, x.total) for x in (prior, joint))
        share, logit_gradient = build.stages(
            rows.responsibilities, prior.power, prior_pull, joint.power, joint_pull
        )
        *gradients, y_gradient = chained(build, share, components.gradients)
        # The engine sums a broadcast input's gradient, but a wrapper needs the whole slope.
        return Terms(
            loss, [*gradients, logit_gradient, y_gradient if mask is None else build.sum(y_gradient)]
        )

    def asked_behind_gate(self, build: Builder, inputs: Sequence[Register], kept: Register) -> Register:
        if self.has_atoms and not self.counts:
            raise Unfusable("only some of the components may give a 0")
        return super().asked_behind_gate(build, inputs, kept)


class Categorical(Layer):
    parameters = ("logits",)
    counts = has_atoms = has_rows = True
    event_inputs = 1

    def __init__(self) -> None:
        self.domains = {"target": NON_NEGATIVE, "weight": NON_NEGATIVE}
        self.stand_ins = {"logits": 0.0, "target": 0.0}

    def loss(self, build: Builder, inputs: Sequence[Register], mask: Register | None) -> Terms:
        logits, y = inputs
        peak, power, total = _normalise(build, logits)
        room = build.stage(rows.room_for_class, build.length, y)
        loss_factor, (factor, y_gradient) = build.family("class_index", [room, y], mask)
        index, log_total = (
            build.stage(rows.chosen_index, y, loss_factor),
            build.stage(rows.log_of_total, total),
        )
        pull = build.stage(rows.per_total, factor, total)
        loss = build.stage(rows.class_loss, logits, build.position, index, peak, log_total, loss_factor)
        return Terms(
            loss, [build.stage(rows.class_gradient, power, build.position, index, pull, factor), y_gradient]
        )


class PoissonMultinomial(Layer):
    """Its outcome is a whole row, so the target varies along it too."""

    parameters = ("rate", "total_weight")
    counts = has_atoms = has_rows = True
    event_inputs = 3

    def __init__(self) -> None:
        self.domains = dict.fromkeys((*self.parameters, "target", "weight"), NON_NEGATIVE)
        self.stand_ins = dict.fromkeys((*self.parameters, "target"), 1.0)

    def loss(self, build: Builder, inputs: Sequence[Register], mask: Register | None) -> Terms:
        rate, total_weight, y = inputs
        shift = build.stage(rows.rate_shift, build.maximum(rate))
        shifted_total, count = build.sum(build.stage(rows.shifted_rate, rate, shift)), build.sum(y)
        sums = shift, shifted_total, count
        total, log_total, *for_bins = build.stages(rows.profile_totals, total_weight, *sums)
        of_row = build.family("profile_total", [total_weight, total, log_total, count], mask)
        of_bins = build.family("profile", [rate, *for_bins, *sums, total_weight, y], mask)
        loss = build.stage(rows.added_once, build.position, of_row.loss, of_bins.loss)
        weight_gradient = build.stage(rows.once, build.position, of_row.gradients[0])
        y_gradient = build.stage(chain_rule.added, of_row.gradients[-1], of_bins.gradients[-1])
        return Terms(loss, [of_bins.gradients[0], weight_gradient, y_gradient])
