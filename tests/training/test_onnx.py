"""torch.onnx.export, checked in onnxruntime."""

import io

import pytest
import torch
from torch.testing import assert_close

import fusednll as fn
from fusednll.backends.reference.portable import Portable
from fusednll.families import FAMILIES, LIKELIHOODS
from tests.support.families import inputs_for, is_share, loss_of
from tests.training.cases import CASES, GAUSSIAN, counts, positive, real
from tests.training.test_export import Wrapped

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def exported(function, inputs, dynamo=True):
    """As a function of tensors with any number of rows."""
    module, names = Wrapped(function).eval(), [f"input_{index}" for index in range(len(inputs))]
    options = {"input_names": names, "dynamo": dynamo, "verbose": False}
    if dynamo:
        shapes = (tuple({0: torch.export.Dim.DYNAMIC} for _ in inputs),)
        model = torch.onnx.export(module, tuple(inputs), dynamic_shapes=shapes, **options)
        serialised = model.model_proto.SerializeToString()
    else:
        axes = {name: {0: "rows"} for name in names}
        torch.onnx.export(module, tuple(inputs), buffer := io.BytesIO(), dynamic_axes=axes, **options)
        serialised = buffer.getvalue()
    session = onnxruntime.InferenceSession(serialised)
    return lambda *tensors: [
        torch.as_tensor(x)
        for x in session.run(None, {k: x.detach().numpy() for k, x in zip(names, tensors, strict=True)})
    ]


@pytest.mark.parametrize("dynamo", [True, False], ids=["export", "jit"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_loss_at_another_size(case, dynamo):
    inputs = case.inputs(rows=9)
    assert_close(exported(case.fused, case.inputs(), dynamo)(*inputs), [case.formula(*inputs)])


@pytest.mark.parametrize("family", LIKELIHOODS)
def test_every_family(family):
    loss, inputs = loss_of(family, "softplus", reduction="none"), inputs_for(family, (4, 5), "cpu")
    # These use no operation that the others lack, and torch takes up to half a minute to decompose each.
    model = exported(loss, inputs, dynamo=family not in ("beta", "negative_binomial", "student_t"))
    for scale in (1, 300):
        scaled = [
            x / scale if is_share(family, name) else x * scale
            for name, x in zip(FAMILIES[family].inputs, inputs, strict=True)
        ]
        assert_close(model(*scaled), [loss(*[x.double() for x in scaled]).float()])


def test_log_prob_modules_and_options():
    poisson = fn.PoissonNLLLoss(log_input=False, full=True)

    def losses(x, var, y):
        normal = fn.Normal(x, var=var)
        others = (
            fn.nll(normal, y, beta=0.5),
            fn.nll(torch.distributions.Laplace(x, 2.0, validate_args=False), y),
        )
        return normal.log_prob(y), poisson(var, y), *others

    inputs = real(5), positive(5), counts(5)
    assert_close(exported(losses, inputs)(*inputs), list(losses(*inputs)))


@pytest.mark.parametrize("dynamo", [True, False], ids=["export", "jit"])
def test_plain_means_classes_and_events_at_another_size(dynamo):
    def losses(x, labels):
        return [
            fn.nll(fn.Normal(x, 2.0), x * x),
            fn.nll(torch.distributions.Independent(fn.Normal(x, 2.0), 1), x * x),
            fn.nll(fn.Categorical(logits=x), labels, mask=labels > 0),
            fn.nll(fn.Categorical(x.exp()), labels),
        ]

    example, inputs = [(torch.randn(rows, 3), torch.randint(3, (rows,))) for rows in (5, 9)]
    assert_close(exported(losses, example, dynamo)(*inputs), losses(*inputs))


@pytest.mark.parametrize("dynamo", [True, False], ids=["export", "jit"])
def test_wrapped_likelihoods_at_another_size(dynamo):
    def losses(x, y):
        inflated = fn.ZeroInflated(fn.Exponential(fn.Softmax(x)), x)
        mixture = fn.Mixture(fn.Affine(fn.Laplace(x, 1.0), scale=-2.0), x)
        return [fn.nll(inflated, y), fn.nll(mixture, y[:, 0], y[:, 1] > 0)]

    example, inputs = [(real(rows), counts(rows)) for rows in (5, 9)]
    assert_close(exported(losses, example, dynamo)(*inputs), losses(*inputs))


def test_a_value_outside_its_domain_gives_nan():
    x, var, y = GAUSSIAN.inputs()
    assert exported(GAUSSIAN.fused, (x, var, y))(x, -var, y)[0].isnan()


@pytest.mark.parametrize(
    "function",
    [
        torch.log1p,
        torch.expm1,
        torch.nn.functional.softplus,
        torch.lgamma,
        torch.special.i0e,
        torch.special.i0,
    ],
    ids=lambda each: each.__name__,
)
def test_the_replacements_for_what_onnx_lacks(function):
    x = torch.logspace(-30, 2.5, 500, dtype=torch.float64)
    with Portable():
        found = function(x)
    expected = x.exp().log1p() if function is torch.nn.functional.softplus else function(x)
    assert_close(found, expected, rtol=1e-12, atol=1e-13 if function is torch.lgamma else 0)
