"""`explain` says what `nll` then does, and computes nothing."""

import inspect

import pytest
import torch
from torch import distributions as torchs
from torch.fx.experimental.proxy_tensor import make_fx

import fusednll as fn

UNCHECKED = {"validate_args": False}  # A tracer cannot look at values.
X, Y = torch.rand(4, 3) + 0.5, torch.ones(4, 3)


def kernels_of(distribution, target):
    """As a traced program names them."""
    graph = make_fx(lambda y: fn.nll(distribution, y), pre_dispatch=True)(target).graph
    return [node.args[3] for node in graph.nodes if node.target is torch.ops.fusednll.nll.default]


@pytest.mark.parametrize(
    ("distribution", "target", "kernel", "reason"),
    [
        (fn.Normal(X, std=fn.Softplus(X)), Y, "normal_std", None),
        (torchs.Independent(torchs.Poisson(X), 1), Y, "poisson", None),
        (fn.ZeroInflated(fn.Poisson(fn.Softmax(X)), X), Y, "softmax0.zero_inflated.poisson", None),
        (fn.Poisson(fn.Softmax(X[0])), Y, "poisson", "Softmax is computed by torch"),
        (
            fn.ZeroInflated(torchs.Cauchy(X, X, **UNCHECKED), X),
            Y,
            "zero_inflated.given",
            "Cauchy.log_prob has no kernel",
        ),
        (fn.Affine(torchs.Cauchy(X, X, **UNCHECKED), X), Y, None, "Cauchy.log_prob has no kernel"),
        (torchs.Gumbel(X, X, **UNCHECKED), Y, None, "Gumbel.log_prob has no kernel"),
        (
            torchs.LogisticNormal(X, X, **UNCHECKED),
            torch.ones(4, 4) / 4,
            None,
            "StickBreakingTransform has no kernel",
        ),
        (fn.Categorical(logits=X), Y[:, 0], "categorical", None),
        (fn.Categorical(probs=X), Y[:, 0], None, "probs"),
    ],
)
def test_it_names_the_kernel_that_nll_ends_with(distribution, target, kernel, reason):
    explanation = fn.explain(distribution, target)
    assert (explanation.backend, explanation.kernel, explanation.is_fused) == ("cpu", kernel, reason is None)
    assert reason is None or reason in explanation.reasons[0]
    assert kernels_of(distribution, target)[-1] == (kernel or "given")


def test_it_takes_the_arguments_of_nll():
    assert inspect.signature(fn.explain).parameters == inspect.signature(fn.nll).parameters


def test_it_names_the_backend(backend):
    explanation = fn.explain(fn.Poisson(X.to(backend.device)), Y.to(backend.device))
    assert (explanation.backend, explanation.is_fused) == (backend.name, backend.name != "reference")


def test_what_takes_the_reference_unasked():
    assert "on meta" in fn.explain(fn.Poisson(X.to("meta")), Y.to("meta")).reasons[0]
    found = []
    torch.func.grad(lambda x: found.append(fn.explain(fn.Poisson(x), Y)) or x.sum())(X)
    assert found[0].backend == "reference" and "torch.func" in found[0].reasons[0]


def test_a_joint_is_explained_output_by_output():
    joint = fn.Joint(size=torchs.Cauchy(X, X, **UNCHECKED), visits=fn.Poisson(X))
    explanation = fn.explain(joint, {"size": Y, "visits": Y}, mask={"size": Y > 0}, beta={"size": 0.0})
    assert explanation.outputs["visits"].is_fused and not explanation.is_fused
    assert (
        repr(explanation).splitlines()
        == str(explanation).splitlines()
        == [
            "Joint:",
            "  size: Cauchy is not fused, on cpu",
            "    - Cauchy.log_prob has no kernel",
            "  visits: Poisson is fused as poisson, on cpu",
        ]
    )


def test_it_reads_no_value_and_leaves_a_head_to_be_packed():
    class Unusable(torchs.Normal):
        def log_prob(self, value):
            raise AssertionError

    assert not fn.explain(Unusable(X, X), Y).is_fused
    loc, scale = fn.unbind(-torch.ones(4, 2, requires_grad=True))
    assert fn.explain(fn.Normal(loc, scale), Y[:, 0]).is_fused
    assert not (loc.head.is_exposed or loc.head.is_bypassed)


@pytest.mark.parametrize(
    ("error", "match", "arguments"),
    [
        (TypeError, "distribution must be", (X, Y)),
        (TypeError, "target must be a Tensor", (fn.Poisson(X), 1.0)),
        (ValueError, "target lacks", (fn.Joint(a=fn.Poisson(X)), {})),
    ],
)
def test_bad_arguments(error, match, arguments):
    with pytest.raises(error, match=match):
        fn.explain(*arguments)
