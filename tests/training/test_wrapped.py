"""Wrapped and row-normalising likelihoods under compile, export and torch.func, and on jagged tensors."""

from unittest import mock

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close

import fusednll as fn
from fusednll.core import internals
from fusednll.distributions.copies import copied
from fusednll.engine import weighted
from tests.support.backends import raises_domain_error
from tests.training.cases import COLUMNS, assert_same_bits, outcome, positive, real
from tests.training.test_compile import DEVICE, compiled, recording
from tests.training.test_export import assert_trains_like_eager, export, saved_and_loaded
from tests.training.test_transforms import TRANSFORMS
from tests.training.test_unusual_operands import jagged, padded
from tests.training.wrapped_cases import CLASSES, IN_PARTS, MIXTURE, PROFILE, SINGLE_CELL, SURVIVAL, WRAPPED

each_case = pytest.mark.parametrize("case", WRAPPED, ids=str)
ABSOLUTE = fn.family(lambda loc, y: (y - loc).abs())


@each_case
def test_a_known_kind_is_not_described_again_at_another_size(case):
    outcome(case.fused, case.inputs(DEVICE))
    inputs = case.inputs(DEVICE, rows=9)
    with mock.patch.object(weighted, "_describe", side_effect=AssertionError):
        assert_close(outcome(case.fused, inputs), outcome(case.formula, inputs))


@pytest.mark.slow
@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("case", [SINGLE_CELL, CLASSES, IN_PARTS], ids=str)
def test_dynamic_shapes_compile_once_and_give_the_eager_bits(case):
    loss = compiled(case.fused, dynamic=True)
    for rows, stance in ((5, "default"), (11, "fail_on_recompile")):
        inputs = case.inputs(DEVICE, rows)
        with torch.compiler.set_stance(stance):
            assert_same_bits(outcome(loss, inputs), outcome(case.fused, inputs))


@pytest.mark.slow
@pytest.mark.usefixtures("fresh_compiler")
def test_a_compiler_that_cannot_list_attributes_copies_them_all():
    def with_copies(x):
        base = fn.Normal(fn.chunk(x, 2)[0], fn.Softmax(x[:, :2], 0))
        wrappers = fn.Mixture(base, x[:, :2], 0), fn.Censored(base, 0.0), fn.Affine(base)
        others = fn.ZeroInflated(base, 0.0), fn.PoissonMultinomial(fn.Exp(x), 0), ABSOLUTE(x)
        return [(each, copied(each)) for each in (base, *wrappers, *others)]

    with mock.patch.object(internals, "COMPILER_LISTS_ATTRIBUTES", False):
        for original, new in compiled(with_copies, backend="eager")(real(3, 4)):
            assert type(new) is type(original) and vars(new).keys() == vars(original).keys()
            assert repr(new) == repr(original)


@pytest.mark.slow
@pytest.mark.usefixtures("fresh_compiler")
def test_a_graph_composes_a_program_that_is_new_and_keeps_its_head_packed():
    def loss(head, y):
        loc, raw, logits = fn.chunk(head, 3)
        twice = fn.Affine(fn.Affine(fn.Laplace(loc, fn.Exp(raw)), scale=2.0), 1.0)
        return fn.nll(fn.Mixture(twice, logits), y)

    graphs, inputs = [], MIXTURE.inputs(DEVICE)[:2]
    assert_same_bits(outcome(compiled(loss, backend=recording(graphs)), inputs), outcome(loss, inputs))
    assert graphs[1] == ["fusednll.nll_backward.default", "<built-in function getitem>"]


@pytest.mark.slow
@pytest.mark.parametrize("case", [MIXTURE, PROFILE], ids=str)
def test_an_exported_program_is_saved_loaded_and_trained_at_another_size(case):
    assert_trains_like_eager(saved_and_loaded(export(case)), case)


@pytest.mark.slow
def test_an_exported_program_checks_its_classes():
    logits, y = CLASSES.inputs(DEVICE)
    with raises_domain_error("beyond the last class"):
        export(CLASSES).module()(logits, y + 4)


@each_case
def test_fake_results_have_the_real_ones_layout(case):
    def layout(inputs):
        loss = case.fused(*inputs)
        return loss.shape, loss.stride(), loss.dtype

    inputs = [
        x.detach().transpose(0, 1).contiguous().transpose(0, 1) for x in case.inputs(dtype=torch.bfloat16)
    ]
    expected = layout(inputs)
    with FakeTensorMode() as mode:
        assert layout([mode.from_tensor(x) for x in inputs]) == expected


@pytest.mark.parametrize("name", ["grad", "jvp", "vmap"])
@pytest.mark.parametrize("case", [MIXTURE, CLASSES, PROFILE, SURVIVAL, IN_PARTS], ids=str)
def test_transforms(case, name):
    inputs = [x.detach() for x in case.inputs(DEVICE, dtype=torch.float64)]
    found, expected = [
        TRANSFORMS[name](case.bound(loss, inputs), tuple(inputs[: case.learned]))
        for loss in (case.fused, case.formula)
    ]
    assert_close(found, expected)


JAGGED = {
    "softmax": lambda x: fn.ZeroInflated(fn.Poisson(fn.Softmax(x)), x),
    "mixture": lambda x: fn.Mixture(fn.Normal(x, 1.0), x),
    "profile": lambda x: fn.PoissonMultinomial(fn.Exp(x)),
    "classes": lambda x: fn.Categorical(logits=x),
}


@pytest.mark.parametrize("name", JAGGED)
@pytest.mark.parametrize("dim", [None, 1, (0, 1), (1, 2)], ids=str)
def test_jagged_tensors_give_what_padded_and_masked_ones_do(name, dim):
    y = torch.randint(3, (5, COLUMNS, 3) if name in ("softmax", "profile") else (5, COLUMNS))
    weight = positive(5).unsqueeze(-1) if name == "softmax" else positive(5)

    def loss(arrange):
        return lambda x: fn.nll(JAGGED[name](arrange(x)), arrange(y), weight=arrange(weight), dim=dim)

    inputs = [real(5, COLUMNS, 3).requires_grad_()]
    assert_close(outcome(loss(jagged), inputs), outcome(loss(padded), inputs))


def test_a_jagged_mixtures_losses_are_jagged_and_its_rows_are_not():
    x, y = real(5), real(5)[:, 0].contiguous()
    assert_close(JAGGED["mixture"](jagged(x)).log_prob(jagged(y)).values(), JAGGED["mixture"](x).log_prob(y))
    with pytest.raises(ValueError, match="ragged dimension"):
        fn.nll(fn.Poisson(fn.Softmax(jagged(x), 1)), jagged(x.abs()))


@pytest.mark.parametrize(
    "build",
    [
        lambda x, shared: fn.ZeroInflated(fn.NegativeBinomial(fn.Softmax(x), fn.Exp(shared)), x),
        lambda x, shared: fn.Mixture(fn.Normal(x[..., None], fn.Exp(shared)), shared),
        lambda x, shared: fn.Affine(torch.distributions.Cauchy(shared, 1.0, validate_args=False), x),
        lambda x, shared: torch.distributions.Cauchy(shared, 1.0, validate_args=False),
    ],
    ids=["counts", "mixture", "in_parts", "unfused"],
)
def test_an_exported_batch_may_be_as_long_as_a_row(build):
    class Loss(torch.nn.Module):
        def forward(self, x, y):
            return fn.nll(build(x, shared), y, mask=shared > 0)

    shared, batch = torch.linspace(-1, 1, 5), {0: torch.export.Dim("batch", min=2)}
    example, square = [(torch.randn(rows, 5), torch.rand(rows, 5)) for rows in (3, 5)]
    exported = torch.export.export(Loss(), example, dynamic_shapes=[batch, batch]).module()
    assert_close(exported(*square), Loss()(*square))
