"""Checks that two gloo processes run together. test_distributed.py starts the pair and names each check."""

import copy
import datetime
import os
import traceback
from functools import partial
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import fusednll as fn
from fusednll.backends import errors
from fusednll.engine import eager, route
from tests.support.backends import KERNELS
from tests.training.cases import (
    CASES,
    COLUMNS,
    GAUSSIAN,
    MASKED,
    OUTPUTS,
    POISSON,
    counts,
    gradients,
    loss_of_output,
    outcome,
    real,
)
from tests.training.wrapped_cases import MIXTURE, WRAPPED

RANKS = 2


def serve(rank, store, connection):
    """Answers each check's name with its traceback, or with None."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    timeout = datetime.timedelta(seconds=60)
    dist.init_process_group("gloo", f"file://{store}", timeout, RANKS, rank)
    while True:
        name = connection.recv()
        torch.manual_seed(0)
        try:
            CHECKS[name]()
            connection.send(None)
        except BaseException:
            connection.send(traceback.format_exc())


def own(*tensors):
    return [x.detach().chunk(RANKS)[dist.get_rank()] for x in tensors]


def assert_ddp_matches_one_process(loss, *data):
    """`loss` takes the head, the data and a group."""
    features, alone = real(8, 4), torch.nn.Linear(4, COLUMNS)
    together = DistributedDataParallel(copy.deepcopy(alone))
    own_features, *own_data = own(features, *data)
    optimizer = torch.optim.SGD([*alone.parameters(), *together.parameters()], lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        loss(alone(features), *data, None).backward()
        loss(together(own_features), *own_data, dist.group.WORLD).backward()
        assert_close([x.grad for x in together.parameters()], [x.grad for x in alone.parameters()])
        optimizer.step()


def ddp_with_a_drop_in():
    assert_ddp_matches_one_process(lambda head, y, _: fn.poisson_nll_loss(head, y), counts(8))


def masked_poisson(head, y, mask, group):
    return fn.nll(fn.Poisson(fn.Softplus(head)), y, mask=mask, group=group)


def lopsided_mask(kept_on_rank_0):
    mask = torch.ones(8, COLUMNS, dtype=torch.bool)
    mask[:4].view(-1)[kept_on_rank_0:] = False
    return mask


def group_with_very_different_valid_counts():
    for kept in (0, 1):
        for count in (1, 2):
            with KERNELS[0].passes(count):
                assert_ddp_matches_one_process(masked_poisson, counts(8), lopsided_mask(kept))
    with fn.backend("reference"):
        assert_ddp_matches_one_process(masked_poisson, counts(8), lopsided_mask(1))


def group_with_weights_gaps_and_a_packed_head():
    def loss(head, y, weight, group):
        loc, raw = fn.chunk(head, 2)
        return fn.nll(fn.Normal(loc, std=fn.Exp(raw)), y, weight=weight, ignore_nan=True, group=group)

    y = real(8, COLUMNS // 2)
    y[:3] = torch.nan
    assert_ddp_matches_one_process(loss, y, torch.rand(8, 1))


def group_with_a_loss_for_each_row():
    def mixture(head, y, mask, group):
        loc, logits = fn.chunk(head, 2)
        return fn.nll(fn.Mixture(fn.Normal(loc, 1.0), logits), y, mask=mask, group=group)

    def in_parts(head, y, mask, group):
        return fn.nll(fn.Mixture(torch.distributions.Cauchy(head, 1.0), head), y, mask=mask, group=group)

    def classes(head, y, mask, group):
        return fn.nll(fn.Categorical(logits=head), y.long(), mask=mask, group=group)

    def profile(head, y, mask, group):
        return fn.nll(
            fn.PoissonMultinomial(fn.Exp(head)), y[:, None].expand(head.shape), mask=mask, group=group
        )

    for loss in (mixture, in_parts, classes, profile):
        assert_ddp_matches_one_process(loss, torch.arange(8.0) % 3, torch.arange(8) > 2)


def group_with_batches_of_different_sizes():
    head, y = POISSON.inputs(rows=8)
    for split in (0, 1):
        rows = slice(split, None) if dist.get_rank() else slice(split)
        loss = masked_poisson(head[rows], y[rows], None, dist.group.WORLD).detach()
        dist.all_reduce(loss)
        assert_close(loss / RANKS, masked_poisson(head, y, None, None))


def group_in_a_compiled_step():
    loss = torch.compile(masked_poisson, backend="aot_eager", fullgraph=True)
    assert_ddp_matches_one_process(
        lambda *inputs: (loss if inputs[-1] else masked_poisson)(*inputs), counts(8), lopsided_mask(1)
    )


def a_bad_value_on_one_rank_does_not_hang_the_other():
    head, y = POISSON.inputs()
    for name, target, weight in (("target", -y - 1, y + 1), ("weight", y, -y - 1)):
        if dist.get_rank() == 0:
            with pytest.raises(ValueError, match=f"{name} has negative"):
                fn.nll(fn.Poisson(fn.Exp(head)), target, weight=weight, group=dist.group.WORLD)
        else:
            loss = fn.nll(fn.Poisson(fn.Exp(head)), y, weight=y + 1, group=dist.group.WORLD)
            assert loss.isnan() == (name == "weight"), "only a bad weight reaches the shared denominator"


def an_earlier_error_on_one_rank_does_not_hang_the_other():
    head, y = POISSON.inputs()
    if dist.get_rank() == 0:
        errors.flag(head.device)[0] = errors.code("gaussian_nll", "var")
        with pytest.raises(ValueError, match="earlier"):
            masked_poisson(head, y, y > 0, dist.group.WORLD)
    else:
        assert masked_poisson(head, y, y > 0, dist.group.WORLD).isfinite()


class Returning(torch.nn.Module):
    def __init__(self, output):
        super().__init__()
        self.first, self.second, self.output = torch.nn.Linear(4, 4), torch.nn.Linear(4, COLUMNS), output

    def forward(self, features):
        return self.output(self.second(self.first(features).tanh()))


def assert_every_output_trains_as_in_one_process(wrap):
    features, target = real(8, 4), torch.ones(8, COLUMNS // 2)
    for name, output in OUTPUTS.items():
        alone = Returning(output)
        together = wrap(copy.deepcopy(alone))
        for _ in range(3):
            for model, (x, y) in ((alone, (features, target)), (together, own(features, target))):
                model.zero_grad()
                loss_of_output(model(x), y).backward()
            found = [
                x.grad.full_tensor() if isinstance(x, DTensor) else x.grad for x in together.parameters()
            ]
            assert_close(
                found, [x.grad for x in alone.parameters()], msg=lambda text, name=name: f"{name}: {text}"
            )


def a_model_returns_our_objects_under_ddp():
    for option in ("static_graph", "find_unused_parameters"):
        assert_every_output_trains_as_in_one_process(partial(DistributedDataParallel, **{option: True}))


def sharded(model):
    return fully_shard(model, mesh=init_device_mesh("cpu", (RANKS,)), reshard_after_forward=True)


def a_model_returns_our_objects_under_fsdp():
    assert_every_output_trains_as_in_one_process(sharded)


def a_model_returns_a_packed_loss_and_then_a_view_under_fsdp():
    def output(head):
        loc, raw = fn.chunk(head, 2)
        return fn.nll(fn.Laplace(loc, fn.Exp(raw)), head.new_ones(())), loc.tensor

    alone, features = Returning(output), real(8, 4)
    together = sharded(copy.deepcopy(alone))
    for loss, view in (alone(features), together(*own(features))):
        (loss + view.mean()).backward()
    assert_close([x.grad.full_tensor() for x in together.parameters()], [x.grad for x in alone.parameters()])


def group_with_a_total_weight_beyond_float32():
    y, weight = torch.ones(1000), torch.full((1000,), 1e36)
    assert_close(
        fn.nll(fn.Normal(0, std=1), y, weight=weight, group=dist.group.WORLD), torch.tensor(1.4189385)
    )


def dtensor_view_that_is_asked_for_after_a_packed_loss():
    head, y = distribute([real(4, 2).requires_grad_(), torch.randn(4)], [Shard(0)] * 2)
    loc, raw = fn.unbind(head)
    loss = fn.nll(fn.Laplace(loc, fn.Exp(raw)), y)
    with pytest.raises(RuntimeError, match="before taking the loss"):
        torch.autograd.grad(loss + loc.tensor.sum(), loc.tensor)
    (packed,), (both,) = [
        torch.autograd.grad(x, head, retain_graph=True)
        for x in (loss, loss + loc.tensor.sum() + 0 * raw.tensor.sum())
    ]
    assert_close((both - packed).full_tensor(), torch.tensor([[1.0, 0.0]]).expand(4, 2))


def distribute(inputs, placements):
    mesh = init_device_mesh("cpu", (RANKS,))
    return [
        distribute_tensor(x.detach(), mesh, [placement]).requires_grad_(x.requires_grad)
        for x, placement in zip(inputs, placements, strict=True)
    ]


def assert_sharding_changes_nothing(function, inputs, placements, eager=None):
    found = [x.full_tensor() for x in outcome(function, distribute(inputs, placements), 0.3)]
    assert_close(found, outcome(eager or function, inputs, 0.3))


def dtensor_with_uneven_and_empty_shards():
    for case, rows in [*[(case, 5) for case in CASES], (MASKED, 1)]:
        inputs = case.inputs(rows=rows)
        assert_sharding_changes_nothing(case.fused, inputs, [Shard(0)] * len(inputs))


def dtensor_cut_along_columns_or_cut_differently():
    for case in CASES:
        inputs = case.inputs()
        assert_sharding_changes_nothing(case.fused, inputs, [Shard(1)] * len(inputs))
        assert_sharding_changes_nothing(
            case.fused, inputs, [Shard(1), Replicate(), Shard(0), Shard(1)][: len(inputs)]
        )
        assert_sharding_changes_nothing(case.fused, inputs, [Replicate()] * len(inputs))


def dtensor_with_rows_that_are_whole_or_cut():
    for case in WRAPPED:
        inputs = case.inputs()
        for dim in (0, 1, 2):
            assert_sharding_changes_nothing(case.fused, inputs, [Shard(min(dim, x.ndim - 1)) for x in inputs])
    loss = torch.compile(MIXTURE.fused, backend="aot_eager", fullgraph=True)
    assert_sharding_changes_nothing(loss, MIXTURE.inputs(), [Shard(0)] * 3, MIXTURE.fused)


def dtensor_that_is_a_pending_sum():
    x, y = POISSON.inputs()
    whole, target = distribute([x, y], [Replicate(), Shard(0)])
    pending = type(whole).from_local(x.detach() / RANKS, whole.device_mesh, [Partial()])
    assert_close(POISSON.fused(pending, target).full_tensor(), POISSON.formula(x, y))


def dtensor_runs_the_kernel_on_its_own_shard_only():
    inputs = distribute(GAUSSIAN.inputs(), [Shard(0)] * 3)
    ran = []

    def native_loss(*arguments):
        if (loss := eager.native_loss(*arguments)) is not None:
            ran.append([x.shape for x in arguments if isinstance(x, torch.Tensor)])
        return loss

    with mock.patch.object(route, "native_loss", native_loss):
        found = gradients(GAUSSIAN.fused(*inputs), inputs)
    assert ran == [[inputs[0].to_local().shape] * 3]
    assert [gradient.placements for gradient in found] == [(Shard(0),)] * 2


def dtensor_in_a_compiled_step():
    loss = torch.compile(MASKED.fused, backend="aot_eager", fullgraph=True)
    assert_sharding_changes_nothing(loss, MASKED.inputs(), [Shard(0)] * 4, MASKED.fused)


def dtensor_with_a_bad_value_in_one_shard_does_not_hang_the_other():
    x, var, y = GAUSSIAN.inputs()
    var.detach()[0, 0] = -1
    inputs = distribute([x, var, y], [Shard(0)] * 3)
    if dist.get_rank() == 0:
        with pytest.raises(ValueError, match="var has negative"):
            GAUSSIAN.fused(*inputs)
    else:
        assert GAUSSIAN.fused(*inputs).full_tensor().isnan()


def dtensor_beside_a_plain_tensor_is_an_error():
    x, y = POISSON.inputs()
    with pytest.raises(RuntimeError, match="target must be a DTensor"):
        POISSON.fused(*distribute([x], [Shard(0)]), y)


CHECKS = {
    check.__name__: check
    for check in (
        ddp_with_a_drop_in,
        group_with_very_different_valid_counts,
        group_with_weights_gaps_and_a_packed_head,
        group_with_batches_of_different_sizes,
        group_with_a_loss_for_each_row,
        group_in_a_compiled_step,
        a_bad_value_on_one_rank_does_not_hang_the_other,
        an_earlier_error_on_one_rank_does_not_hang_the_other,
        a_model_returns_our_objects_under_ddp,
        a_model_returns_our_objects_under_fsdp,
        a_model_returns_a_packed_loss_and_then_a_view_under_fsdp,
        group_with_a_total_weight_beyond_float32,
        dtensor_view_that_is_asked_for_after_a_packed_loss,
        dtensor_with_uneven_and_empty_shards,
        dtensor_cut_along_columns_or_cut_differently,
        dtensor_with_rows_that_are_whole_or_cut,
        dtensor_that_is_a_pending_sum,
        dtensor_runs_the_kernel_on_its_own_shard_only,
        dtensor_in_a_compiled_step,
        dtensor_beside_a_plain_tensor_is_an_error,
        dtensor_with_a_bad_value_in_one_shard_does_not_hang_the_other,
    )
}
