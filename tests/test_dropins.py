"""The drop-ins against torch's own losses, and where they differ on purpose."""

import inspect
import itertools
import math

import pytest
import torch
import torch.nn.functional as F

import fusednll as fn
from tests.support.backends import raises_domain_error
from tests.support.compare import assert_near, assert_same_bits, loss_and_gradients

REDUCTIONS = ["none", "sum", "mean"]
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
OPTIONS = [
    *[
        ("poisson_nll_loss", {"log_input": log_input, "full": full, "eps": 0.01})
        for log_input in (True, False)
        for full in (False, True)
    ],
    *[("gaussian_nll_loss", {"full": full, "eps": 0.01}) for full in (False, True)],
]
every_option = pytest.mark.parametrize(
    ("name", "options"),
    OPTIONS,
    ids=["-".join([name[:4], *map(str, each.values())]) for name, each in OPTIONS],
)


def sample(name, shape, device, dtype=torch.float32):
    tensors = [torch.rand(shape) * 2 + 0.1, torch.rand(shape) * 6 + 0.01, torch.rand(shape) + 0.1]
    return [x.to(device, dtype) for x in tensors[: 2 if name.startswith("poisson") else 3]]


def both(name, **options):
    return [lambda *xs, module=module: getattr(module, name)(*xs, **options) for module in (fn, F)]


def in_float64(tensors):
    return [x.double() if x.is_floating_point() else x for x in tensors]


@pytest.mark.parametrize("name", ["poisson_nll_loss", "gaussian_nll_loss"])
def test_signature_is_torchs(name):
    ours, torchs = (inspect.signature(getattr(module, name)).parameters.values() for module in (fn, F))
    assert [(p.name, p.default, p.kind) for p in ours] == [(p.name, p.default, p.kind) for p in torchs]


@every_option
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_matches_torch_in_float64(backend, name, options, reduction, dtype):
    tensors = sample(name, (7, 45), backend.device, dtype)
    ours, torchs = both(name, reduction=reduction, **options)
    found = loss_and_gradients(ours, *tensors)
    assert {x.dtype for x in found} == {dtype}
    assert_near(found, loss_and_gradients(torchs, *in_float64(tensors)))


@every_option
def test_matches_eager_torch(backend, name, options):
    tensors = sample(name, (1000,), backend.device)
    torch.testing.assert_close(*[loss_and_gradients(loss, *tensors) for loss in both(name, **options)])


@every_option
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_gradcheck(backend, name, options, reduction):
    tensors = [x.requires_grad_() for x in sample(name, (2, 3), backend.device, torch.float64)]
    assert torch.autograd.gradcheck(
        both(name, reduction=reduction, **options)[0], tensors, fast_mode=backend.emulated
    )


@every_option
def test_modules(name, options):
    module = fn.PoissonNLLLoss if name.startswith("poisson") else fn.GaussianNLLLoss
    tensors = sample(name, (5, 3), "cpu")
    assert_same_bits(
        [module(reduction="sum", **options)(*tensors)], [both(name, reduction="sum", **options)[0](*tensors)]
    )


@pytest.mark.parametrize(("first", "second"), list(itertools.product(FLOATS, FLOATS + INTEGERS)), ids=str)
def test_mixed_dtypes(backend, first, second):
    x, y, var = sample("gaussian", (131,), backend.device)
    x, y, var = x.to(first), y.to(second), var.to(first)
    for name, tensors in (("poisson_nll_loss", (x, y)), ("gaussian_nll_loss", (x, y, var))):
        ours, torchs = both(name, reduction="none")
        found = loss_and_gradients(ours, *tensors)
        assert found[0].dtype == torch.promote_types(first, second)
        expected = loss_and_gradients(torchs, *[each.double() for each in tensors])
        assert_near(found, expected if y.is_floating_point() else [*expected[:2], *expected[3:]])


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64], ids=str)
def test_unsigned_targets(backend, dtype):
    x, y = torch.randn(3, device=backend.device), torch.tensor([0, 7, 60000], device=backend.device)
    assert_same_bits([fn.poisson_nll_loss(x, y.to(dtype))], [fn.poisson_nll_loss(x, y)])


def test_a_scalar_does_not_widen_a_vector(backend):
    x, scalar = torch.rand(4, device=backend.device).half(), torch.tensor(2.0, dtype=torch.float64)
    assert fn.poisson_nll_loss(x, scalar).dtype == F.poisson_nll_loss(x, scalar).dtype == torch.float16
    assert fn.poisson_nll_loss(x[0], scalar).dtype == torch.float64


@pytest.mark.parametrize(
    "shapes",
    [
        [(4, 5, 6), (4, 5, 6), (4, 5)],
        [(5, 5), (5, 5), (5,)],
        [(4, 5, 6), (6,), (4, 1, 6)],
        [(4, 1), (4, 3), (4, 1)],
        [(5,), (3, 5), ()],
        [(), (), ()],
        [(0, 3), (0, 3), (0, 3)],
        [(1, 3), (0, 3), (1, 3)],
    ],
    ids=str,
)
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_shapes(backend, shapes, reduction):
    tensors = [torch.rand(shape, device=backend.device) + 0.1 for shape in shapes]
    for name, count in (("poisson_nll_loss", 2), ("gaussian_nll_loss", 3)):
        ours, torchs = both(name, reduction=reduction)
        assert_near(
            loss_and_gradients(ours, *tensors[:count]),
            loss_and_gradients(torchs, *in_float64(tensors[:count])),
        )


@every_option
def test_special_values_propagate_as_in_torch(backend, name, options):
    values = [0.0, 0.5, 2.0, math.inf, -math.inf, math.nan]
    axes = [values, values, [0.0, 0.5, math.inf, math.nan]][: 2 if name.startswith("poisson") else 3]
    tensors = torch.tensor(list(itertools.product(*axes)), device=backend.device).unbind(1)
    ours, torchs = (loss(*tensors) for loss in both(name, reduction="none", **options))
    if options["full"] and name.startswith("poisson"):
        # Rearranged, Stirling's terms may give inf where torch's give inf - inf.
        finite_target = tensors[1] != math.inf
        assert not ours[~finite_target].isfinite().any()
        ours, torchs = ours[finite_target], torchs[finite_target]
    torch.testing.assert_close(ours, torchs, equal_nan=True)


def test_the_clamp_passes_the_gradient_straight_through(backend):
    x, y, var = torch.tensor([[0.0], [1.0], [0.0]], device=backend.device)
    loss, _, _, gradient = loss_and_gradients(fn.gaussian_nll_loss, x, y, var, upstream=1.0)
    assert (loss.item(), gradient.item()) == pytest.approx((499993.09, -4.999995e11), rel=1e-6)


def test_infinite_variance_has_zero_gradients(backend):
    x, y, var = torch.tensor([[0.0], [1.0], [math.inf]], device=backend.device)
    assert [each.item() for each in loss_and_gradients(fn.gaussian_nll_loss, x, y, var)] == [
        math.inf,
        0,
        0,
        0,
    ]


def test_stirling_adds_no_gradient_at_small_targets(backend):
    x, y = torch.tensor([[0.5, 0.5, 0.5], [0.0, -1.0, 1.0]], device=backend.device)
    found = loss_and_gradients(
        lambda *xs: fn.poisson_nll_loss(*xs, full=True, reduction="sum"), x, y, upstream=1.0
    )
    assert found[2].tolist() == [-0.5] * 3


def test_numbers_for_var_and_target_are_not_rounded(backend):
    x = torch.zeros(3, dtype=torch.bfloat16, device=backend.device)
    for target, var in ((1.0, 2), (300, 0.1234), (1e30, 1e60)):
        expected = (math.log(var) + target**2 / var) / 2
        assert fn.gaussian_nll_loss(x, target, var).item() == torch.tensor(expected).bfloat16().item()


def test_var_broadcasts_along_several_dimensions(backend):
    x, y = torch.randn(2, 3, 4, 5, device=backend.device)
    for var in (torch.rand(1, 4, 1, device=backend.device) + 0.1, torch.tensor(0.7, device=backend.device)):
        expected = loss_and_gradients(
            lambda x, y, v: F.gaussian_nll_loss(x, y, v.expand_as(x)), *in_float64((x, y, var))
        )
        assert_near(loss_and_gradients(fn.gaussian_nll_loss, x, y, var), expected)


def test_unreduced_loss_keeps_the_layout_and_may_be_edited(backend):
    x = (
        torch.randn(2, 3, 4, 5, device=backend.device)
        .contiguous(memory_format=torch.channels_last)
        .requires_grad_()
    )
    loss = fn.poisson_nll_loss(x, torch.ones_like(x), reduction="none")
    assert loss.is_contiguous(memory_format=torch.channels_last)
    loss.mul_(2).sum().backward()
    torch.testing.assert_close(x.grad, 2 * (x.detach().exp() - 1))


@pytest.mark.parametrize(
    ("legacy", "reduction"),
    [({"reduce": False}, "none"), ({"size_average": False}, "sum"), ({"reduce": True}, "mean")],
)
def test_legacy_options_warn_and_override(legacy, reduction):
    x, y = sample("poisson", (4,), "cpu")
    expected = fn.poisson_nll_loss(x, y, reduction=reduction)
    with pytest.warns(UserWarning, match="size_average and reduce"):
        assert torch.equal(fn.poisson_nll_loss(x, y, reduction="sum", **legacy), expected)
    with pytest.warns(UserWarning, match="size_average and reduce"):
        assert torch.equal(fn.PoissonNLLLoss(**legacy)(log_input=x, target=y), expected)


@pytest.mark.parametrize("position", [0, 63, 64, 4999])
@pytest.mark.parametrize("bad", [-1e-30, -math.inf])
def test_negative_variance_is_found_anywhere(backend, position, bad):
    x, y, var = sample("gaussian", (5000,), backend.device)
    var[position] = bad
    with raises_domain_error("var has negative entry/entries"):
        assert fn.gaussian_nll_loss(x, y, var).isnan()


def test_negative_zero_and_nan_variances_pass(backend):
    x, var = torch.tensor([[0.0, 0.0], [-0.0, math.nan]], device=backend.device)
    assert fn.gaussian_nll_loss(x, x, var, reduction="none").isnan().tolist() == [False, True]
    fn.check_errors()


X = torch.ones(4, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fn.gaussian_nll_loss(X, X, -1.0), ValueError, "var has negative entry/entries"),
        (lambda: fn.gaussian_nll_loss(X, X, X[0]), ValueError, "var is of incorrect size"),
        (lambda: fn.gaussian_nll_loss(X, X, X[:2]), ValueError, "var is of incorrect size"),
        (lambda: fn.gaussian_nll_loss(X, X, X[None]), ValueError, "var is of incorrect size"),
        (lambda: fn.gaussian_nll_loss(X, X, X, reduction="avg"), ValueError, "avg is not valid"),
        (
            lambda: fn.poisson_nll_loss(X, X, reduction="avg"),
            ValueError,
            "avg is not a valid value for reduction",
        ),
        (lambda: fn.poisson_nll_loss(X, X[:2]), RuntimeError, "input of shape .* target of shape"),
        (lambda: fn.gaussian_nll_loss(X, X[:2], X), RuntimeError, "input of shape .* target of shape"),
        (
            lambda: fn.poisson_nll_loss(X, X.to("meta")),
            RuntimeError,
            "target is on meta, but input is on cpu",
        ),
        (lambda: fn.poisson_nll_loss([1.0], X), TypeError, "input must be a Tensor"),
        (lambda: fn.poisson_nll_loss(X, 1.0), TypeError, "target must be a Tensor"),
        (lambda: fn.poisson_nll_loss(X, X, "mean"), TypeError, "log_input"),
        (lambda: fn.poisson_nll_loss(X, X, eps="small"), TypeError, "eps must be a real number"),
        (lambda: fn.gaussian_nll_loss(X, X, None), TypeError, "var must be a Tensor or a real number"),
        (
            lambda: fn.gaussian_nll_loss(X, X.numpy(), X),
            TypeError,
            "target must be a Tensor or a real number",
        ),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert X.eq(1).all()


def test_subclasses_keep_their_type_and_get_the_kernels():
    class Tagged(torch.Tensor):
        pass

    rate = torch.tensor([1e7]).as_subclass(Tagged)
    loss = fn.poisson_nll_loss(rate, rate, log_input=False, full=True)
    assert type(loss) is Tagged
    assert loss.item() == pytest.approx(8.977986, rel=1e-6)


def test_a_type_that_knows_only_torchs_function():
    class Listed:
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return "handled" if function is F.gaussian_nll_loss else NotImplemented

    assert fn.gaussian_nll_loss(Listed(), X, X) == "handled"


def test_fx_tracing():
    x, y, var = sample("gaussian", (5,), "cpu")
    for module, tensors in ((fn.PoissonNLLLoss(full=True), (x, y)), (fn.GaussianNLLLoss(), (x, y, var))):
        assert torch.equal(torch.fx.symbolic_trace(module)(*tensors), module(*tensors))


def test_sparse_and_complex_tensors():
    x, y = sample("poisson", (4, 3), "cpu")
    for tensors in ((x, y.to_sparse()), (x + 1j * y, y)):
        torch.testing.assert_close(fn.poisson_nll_loss(*tensors), F.poisson_nll_loss(*tensors))


@pytest.mark.parametrize("dtypes", list(itertools.product([*FLOATS, torch.int64], repeat=2)), ids=str)
def test_result_dtype_is_torchs(dtypes):
    for shapes in itertools.product([(), (1,)], repeat=2):
        x, y = (torch.full(shape, 12, dtype=dtype) for shape, dtype in zip(shapes, dtypes, strict=True))
        calls = [("poisson_nll_loss", x, y, log_input) for log_input in (True, False)]
        for var in (2.0, torch.ones_like(x, dtype=torch.float16)):
            calls += [("gaussian_nll_loss", x, target, var) for target in (y, 1.0)]
        for name, *arguments in calls:
            ours, torchs = (loss(*arguments).dtype for loss in both(name))
            assert ours == torchs, (name, arguments)


def test_a_scalar_target_of_a_type_that_cannot_be_promoted():
    x, y = torch.zeros(3), torch.tensor(1.0).to(torch.float8_e4m3fn)
    assert fn.poisson_nll_loss(x, y) == 1
    assert fn.gaussian_nll_loss(x, y, 1.0) == 0.5


@pytest.mark.parametrize("dtype", INTEGERS[1:], ids=str)
def test_an_integer_input_is_not_narrowed_to_a_half_target(backend, dtype):
    x, y = torch.tensor([12], dtype=dtype, device=backend.device), torch.ones(1, device=backend.device).half()
    torch.testing.assert_close(fn.poisson_nll_loss(x, y).cpu(), torch.tensor(math.exp(12) - 12))


def test_a_bool_input_is_not_narrowed_to_a_half_target():
    loss = fn.poisson_nll_loss(torch.tensor([True]), torch.ones(1).half())
    torch.testing.assert_close(loss, torch.tensor(math.e - 1))


@every_option
@pytest.mark.parametrize("eps", [torch.tensor(0.5), math.nan], ids=["tensor", "nan"])
def test_unusual_eps(name, options, eps):
    tensors = sample(name, (9,), "cpu")
    ours, torchs = (loss(*tensors) for loss in both(name, **options | {"eps": eps}))
    torch.testing.assert_close(ours, torchs, equal_nan=True)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_the_poisson_module_can_be_scripted():
    module, tensors = fn.PoissonNLLLoss(full=True), sample("poisson", (5,), "cpu")
    torch.testing.assert_close(torch.jit.script(module)(*tensors), module(*tensors))
