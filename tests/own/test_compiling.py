"""Compiling at first use: the disk cache, other processes, torch.compile and export."""

import functools
import multiprocessing
import os
import re
import subprocess
import sys
import time
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch

import fusednll as fn
from fusednll.backends.cpu import compiler
from fusednll.custom import registry
from tests.own.examples import Gumbel, drawn, gumbel, gumbel_in_torch
from tests.support.compare import assert_near, assert_same_bits, loss_and_gradients
from tests.support.compilers import needs_compiler

pytestmark = pytest.mark.slow
ONE = torch.ones(1)
ROOT = Path(__file__).parents[2]


def unheard_of(number):
    """A family whose loops this process has not loaded, if no other test takes that number."""
    return fn.family(lambda a, y: a * y + number)


@pytest.fixture
def only_kernels():
    with mock.patch.object(registry, "replay", side_effect=AssertionError("it ran unfused")):
        yield


@pytest.mark.parametrize(
    ("number", "variables", "reason"),
    [
        (101, {"PATH": "", "CXX": ""}, r"no C\+\+ compiler was found"),
        (102, {"CXX": "no-such-compiler"}, "no-such-compiler, was not found"),
        (103, {"CXX": "false"}, "false failed with status 1"),
    ],
)
def test_without_a_compiler_it_runs_unfused_and_says_so_once(environment, number, variables, reason):
    environment(**variables)
    Family, mask = unheard_of(number), torch.tensor([True, False])
    with pytest.warns(RuntimeWarning, match=f"unfused on the CPU, because .*{reason}") as warned:
        for wrap, passes in [(lambda x: x, 2), (fn.Affine, 1)] * 2:
            a = torch.ones(2, requires_grad=True)
            loss = fn.nll(wrap(Family(a)), torch.full((2,), 3.0), mask=mask)
            (passes * loss).backward()
            assert (loss.item(), a.grad.tolist()) == (number + 3, [passes * 3, 0])
    assert len(warned) == 1
    explanation = fn.explain(fn.Affine(Family(ONE)), ONE)
    assert explanation.backend == "reference" and re.search(reason, *explanation.reasons)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert fn.nll(fn.Exponential(ONE), ONE) == 1


@needs_compiler
def test_a_damaged_or_unwritable_cache_costs_only_time(cache, monkeypatch, only_kernels):
    with mock.patch.object(compiler, "_library", wraps=compiler._library) as library:
        assert fn.nll(unheard_of(104)(ONE), ONE) == 105
    assert fn.explain(unheard_of(104)(ONE), ONE).is_fused
    build_again = functools.partial(compiler._library, *library.call_args.args)
    (stored,) = cache.iterdir()
    with mock.patch.object(compiler, "_compile", return_value=b"compiled again"):
        assert build_again().startswith(b"\x7fELF")
        stored.write_bytes(stored.read_bytes()[:-100])
        assert build_again() == b"compiled again"
    monkeypatch.setenv("FUSEDNLL_CACHE_DIR", str(stored / "below a file"))
    assert fn.nll(unheard_of(105)(ONE), ONE) == 106


@needs_compiler
def test_a_long_formula_compiles_in_ten_seconds(cache, only_kernels):
    def beta_binomial(trials, a, b, y):
        ways = (trials + 1).lgamma() - (y + 1).lgamma() - (trials - y + 1).lgamma()
        posterior = (y + a).lgamma() + (trials - y + b).lgamma() - (trials + a + b).lgamma()
        return a.lgamma() + b.lgamma() - (a + b).lgamma() - ways - posterior

    before = (
        sum(os.times()[2:4]) + time.thread_time()
    )  # Of the processor, which a busy machine does not stretch.
    loss = fn.nll(fn.family(beta_binomial)(4.0, fn.Exp(0 * ONE), fn.Softplus(ONE.expm1().log())), ONE)
    assert sum(os.times()[2:4]) + time.thread_time() - before < 10
    assert loss.neg().exp().item() == pytest.approx(1 / 5, rel=1e-5)


@needs_compiler
def test_forked_workers_compile_together(cache, only_kernels):
    Family = unheard_of(106)
    loader = torch.utils.data.DataLoader(
        [ONE, 2 * ONE],
        num_workers=2,
        collate_fn=lambda batch: fn.nll(Family(batch[0]), ONE),
        multiprocessing_context="fork",
    )
    assert [loss.item() for loss in loader] == [107, 108]
    assert len(list(cache.iterdir())) == 1
    with mock.patch.object(compiler, "_compile", side_effect=AssertionError("it is in the cache")):
        assert fn.nll(Family(ONE), ONE) == 107


def _rank(rank, store):
    warnings.filterwarnings("error", "fusednll runs")
    torch.distributed.init_process_group("gloo", init_method=store.as_uri(), rank=rank, world_size=2)
    torch.manual_seed(0)
    loc, raw, y = drawn(*[(2, 50)] * 3)
    mask = torch.rand(2, 50) < torch.tensor([[0.2], [0.9]])
    loss = gumbel(loc[rank], raw[rank], y[rank], mask=mask[rank], group=torch.distributed.group.WORLD)
    torch.distributed.all_reduce(loss)
    torch.testing.assert_close(loss / 2, -gumbel_in_torch(loc, raw).log_prob(y)[mask].mean())
    torch.distributed.destroy_process_group()


@needs_compiler
@pytest.mark.skipif(not torch.distributed.is_available(), reason="this torch has no torch.distributed")
def test_ranks_that_start_together_share_a_group_and_a_cache(cache, tmp_path):
    context = multiprocessing.get_context("spawn")
    ranks = [context.Process(target=_rank, args=(rank, tmp_path / "store"), daemon=True) for rank in range(2)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(600)
    assert [rank.exitcode for rank in ranks] == [0, 0]
    assert len(list(cache.iterdir())) == 1  # So the source is the same in each process.


@needs_compiler
def test_torch_compile_meets_it_first(fresh_compiler, only_kernels):
    Fresh = fn.family(Gumbel.formula, **Gumbel.arg_constraints)
    Unseen = unheard_of(107)

    def loss(head, y):
        loc, raw = fn.unbind(head, -1)
        wrapped = fn.Affine(Unseen(a=y), 0.5, 2.0)
        return (
            fn.nll(fn.StudentT(3.0, y), y)
            + fn.nll(Fresh(loc, fn.Softplus(raw)), y, mask=y > 0)
            + fn.nll(wrapped, y)
        )

    tensors = drawn((100, 2), 100)
    found = loss_and_gradients(torch.compile(loss, fullgraph=True), *tensors)
    assert_near(found, loss_and_gradients(loss, *tensors))


_WITHOUT_THE_MODULE = """
import sys, torch, fusednll
inputs = torch.load("inputs.pt")
torch.save([torch.export.load(name).module()(*inputs) for name in ("whole.pt2", "expanded.pt2")], "losses.pt")
assert "tests.own.examples" not in sys.modules
"""


@needs_compiler
def test_an_exported_program_runs_without_the_users_module(tmp_path):
    Other = fn.family(lambda μ, y: (y - μ).abs() ** 1.25)

    class Model(torch.nn.Module):
        def forward(self, loc, raw, y):
            return gumbel(loc, raw, y), fn.nll(fn.ZeroInflated(Other(loc), raw), y)

    inputs = tuple(drawn(100, 100, 100))
    torch.save(inputs, tmp_path / "inputs.pt")
    torch.export.save(torch.export.export(Model(), inputs), tmp_path / "whole.pt2")
    torch.export.save(
        torch.export.export(Model(), inputs, strict=True).run_decompositions(), tmp_path / "expanded.pt2"
    )
    paths = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    command = [sys.executable, "-W", "error:fusednll runs", "-c", _WITHOUT_THE_MODULE]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": paths}, check=True)
    for losses in torch.load(tmp_path / "losses.pt"):
        assert_same_bits(losses, Model()(*inputs))


@pytest.mark.filterwarnings("ignore")
def test_onnx_gets_the_operations_that_it_lacks():
    from tests.training.test_onnx import exported  # It skips this test without onnxruntime.

    Special = fn.family(lambda a, b, y: a.erf() * torch.special.log_ndtr(b) * y.lgamma())

    def loss(a, b, y):
        return fn.nll(Special(a, b), y, reduction="none")

    columns = [-3, -1e-4, 1e-9, 0.5, 2.5], [-100, -31, -29, -1, 0, 6], [-11.5, -0.3, 0.2, 30]
    inputs = (
        torch.cartesian_prod(*[torch.tensor(x, dtype=torch.float64) for x in columns]).T.contiguous().unbind()
    )
    (found,) = exported(loss, inputs)(*inputs)
    torch.testing.assert_close(found, Special.formula(*inputs), rtol=1e-10, atol=0)
