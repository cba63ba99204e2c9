"""Pickled modules and distributions and exported programs open in every later release, and mean the same."""

import copy
import pickle
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from fusednll.core.call import Call, fill_slots
from fusednll.engine import operators, schema
from fusednll.families import FAMILIES
from tests.training.cases import outcome
from tests.training.stored import distributions, wrapped
from tests.training.stored.programs import FOLDER, Losses, inputs, losses

# From the formulas written out in plain torch: the losses, then their gradient summed over the rows.
KNOWN = (
    7.800926992,
    6.805400527,
    2.954465032,
    5.550725665,
    -2.022065467,
    -2.419044817,
    -4.650964081,
    -1.537993203,
    -2.329049571,
    -7.51407092,
)


def assert_gives_the_known_values(function):
    head, *data = inputs()
    values = torch.cat([loss.reshape(-1) for loss in function(head, *data)])
    (gradient,) = torch.autograd.grad(values.sum(), head)
    assert_close(torch.cat([values, gradient.sum(0)]), torch.tensor(KNOWN, dtype=torch.float64))


def test_stored_modules():
    modules = torch.load(FOLDER / "modules.pt", weights_only=False)
    assert_gives_the_known_values(lambda *tensors: losses(modules, *tensors))


@pytest.mark.parametrize(
    ("name", "operator"),
    [("exported.pt2", "fusednll.nll.default"), ("decomposed.pt2", "fusednll.nll_forward.default")],
)
def test_stored_programs(name, operator):
    program = torch.export.load(FOLDER / name)
    assert operator in {str(node.target) for node in program.graph.nodes}
    assert_gives_the_known_values(program.module())


@pytest.mark.parametrize("options", [(), (0.5,), (0.5, 2.0, 3.0)])
def test_the_operators_keep_all_of_a_familys_options(options, monkeypatch):
    monkeypatch.setitem(FAMILIES, "given", replace(FAMILIES["given"], options=tuple("abc"[: len(options)])))
    texts, x = [], torch.ones(3)
    monkeypatch.setattr(operators, "nll_forward", lambda _, text: texts.append(text) or x.sum())
    monkeypatch.setattr(operators, "type_to_trace_in", lambda *_: None)
    operators.recorded_loss(Call("given", x.dtype, "sum", "exact", options), fill_slots("given", (x, x)))
    assert schema.decode.__wrapped__(*texts).call.options == options


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"]
)
def test_a_clone_of_modules_in_use(clone):
    original = Losses()
    original(*inputs())
    assert_gives_the_known_values(clone(original))


@pytest.mark.parametrize("name", distributions.samples())
def test_stored_distributions(name):
    leaves, stored = torch.load(distributions.PATH, weights_only=False)[name]
    loss, gradients, mode = distributions.outcome(leaves, stored)
    expected = distributions.outcome(*distributions.samples()[name])
    assert_close((loss, mode), (expected[0], expected[2]))
    if name != "laplace_with_a_spare_part":  # Pickling cuts an ordinary view from its base.
        assert_close(gradients, expected[1])


def test_stored_wrappers():
    found = wrapped.losses(torch.load(wrapped.PICKLED, weights_only=False))
    assert_close(found, wrapped.losses(wrapped.distributions(wrapped.head())))


def test_a_stored_program_composes_its_likelihoods_from_their_names():
    inputs = [wrapped.head()]
    assert_close(
        outcome(torch.export.load(wrapped.EXPORTED).module(), inputs), outcome(wrapped.Fused(), inputs)
    )
