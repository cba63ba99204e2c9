"""Builds the tensors and both forms of the loss that a random recipe describes."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

import fusednll as fn
from benchmarks import formulas
from benchmarks.compositions import without
from benchmarks.layouts import LAYOUTS
from benchmarks.likelihoods import Family, fused_parameters, written_out_parameters
from benchmarks.random_recipes import Recipe
from benchmarks.workload import chance
from fusednll.bench.contest import Batch
from fusednll.bench.dropins import DROP_INS, Sampler, positive
from fusednll.bench.problem import Loss, Problem, loss_scale, widened

_SIZES_PER_DIMENSION = 64


def build_problem(recipe: Recipe, device: torch.device) -> Problem:
    if recipe.link is None:
        drop_in = DROP_INS[recipe.loss].with_options(**recipe.options)
        batch = _batch(recipe, drop_in.parameters, drop_in.target, device)
        problem = drop_in.problem([batch], as_module=recipe.interface == "module")
    else:
        family = recipe.family
        samplers = [link.sample for link in family.links(recipe.link)]
        batch = _batch(recipe, samplers, family.target, device, family)
        problem = Problem(_fused_loss(recipe, recipe.link), _formula(recipe, recipe.link), [batch])
    batch = _with_upstream(batch, problem.formula, recipe) if recipe.backward else batch.forward_only()
    return replace(
        problem,
        batches=_reshaped_batches(batch, math.prod(recipe.shape)) if recipe.changing_shapes else [batch],
        compile_fused=recipe.compiled,
        dynamic_shapes=recipe.changing_shapes,
    )


def _batch(
    recipe: Recipe,
    samplers: Sequence[Sampler],
    sample_target: Sampler,
    device: torch.device,
    family: Family | None = None,
) -> Batch:
    shape, arrange = recipe.shape, LAYOUTS[recipe.layout]
    values = [sample(shape, device).to(getattr(torch, recipe.dtype)) for sample in samplers]
    parameters = [arrange(tensor) for tensor in ([torch.cat(values, -1)] if recipe.packed else values)]
    if recipe.broadcast_shape:
        which = recipe.broadcast_parameter
        parameters[which] = samplers[which](recipe.broadcast_shape, device)

    target = sample_target(shape, device).to(getattr(torch, recipe.target_dtype))
    data = [*(draw(target) for draw in family.held), target] if family else [target]
    if recipe.options.get("ignore_nan") and target.is_floating_point():
        target.masked_fill_(chance(0.2, target.shape, device), torch.nan)
    loss_shape = without(shape, family.event_dim) if family else shape
    if "mask" in recipe.operands:
        data.append(chance(0.7, loss_shape, device))
    if "weight" in recipe.operands:
        data.append(positive(loss_shape, device))
    if recipe.layout == "channels-last":
        data = [arrange(tensor) if tensor.shape == shape else tensor for tensor in data]
    return Batch(tuple(parameters), tuple(data))


def _with_upstream(batch: Batch, formula: Loss, recipe: Recipe) -> Batch:
    """A random upstream gradient for a loss that keeps dimensions, as its further use would send."""
    with torch.no_grad():
        loss = formula(*batch.tensors)
    if loss.ndim:
        return replace(batch, upstream=torch.rand_like(loss) + 0.5)
    if recipe.options["reduction"] != "mean":
        return batch
    head, event_dim = batch.parameters[0], recipe.family.event_dim if recipe.link else None
    return replace(batch, upstream=loss_scale(head if event_dim is None else head.select(event_dim, 0)))


def _reshaped_batches(batch: Batch, elements: int) -> list[Batch]:
    """Views of the batch's memory in thousands of shapes, where its size allows: too many to cache."""
    # Sizes start at 2, because torch.compile builds a graph of its own for a size of 1.
    shapes = [
        (rows, columns)
        for rows in range(2, _SIZES_PER_DIMENSION + 2)
        for columns in range(max(2, elements // rows // 2), elements // rows + 1)[-_SIZES_PER_DIMENSION:]
    ]
    random.Random(0).shuffle(shapes)

    def reshaped(shape: tuple[int, int]) -> Batch:
        def view(tensor: Tensor) -> Tensor:
            return tensor.view(-1)[: math.prod(shape)].view(shape).detach() if tensor.ndim else tensor

        upstream = None if batch.upstream is None else view(batch.upstream)
        return Batch(tuple(map(view, batch.parameters)), tuple(map(view, batch.data)), upstream)

    return [reshaped(shape) for shape in shapes]


_Inputs = tuple[Sequence[Tensor], Sequence[Tensor], Tensor, dict[str, Tensor]]


def _sorter(recipe: Recipe) -> Callable[[Sequence[Tensor]], _Inputs]:
    """Sorts a batch's tensors into raw parameters, held tensors, the target, and mask and weight."""
    family, names = recipe.family, recipe.operands
    count = 1 if recipe.packed else len(family.is_positive)
    at = count + len(family.held)
    return lambda xs: (xs[:count], xs[count:at], xs[at], dict(zip(names, xs[at + 1 :], strict=True)))


def _fused_loss(recipe: Recipe, link: str) -> Loss:
    family, options, packed, sort = recipe.family, recipe.options, recipe.packed, _sorter(recipe)
    links = family.links(link)
    module = fn.LikelihoodLoss(**options) if recipe.interface == "module" else None
    is_log_prob = recipe.interface == "log_prob"

    def loss(*tensors: Tensor) -> Tensor:
        heads, held, target, operands = sort(tensors)
        raw = fn.chunk(heads[0], len(links), dim=-1) if packed else heads
        distribution = family.fused(*fused_parameters(links, raw), *held)
        result: Tensor
        if is_log_prob:
            result = distribution.log_prob(target)
        elif module is not None:
            result = module(distribution, target, **operands)
        else:
            result = fn.nll(distribution, target, operands.get("mask"), operands.get("weight"), **options)
        return result

    return loss


def _formula(recipe: Recipe, link: str) -> Loss:
    family, options, packed, sort = recipe.family, recipe.options, recipe.packed, _sorter(recipe)
    links, is_log_prob = family.links(link), recipe.interface == "log_prob"
    own_options = {name: options[name] for name in ("constant", "beta") if name in options}

    def loss(*tensors: Tensor) -> Tensor:
        heads, held, target, operands = sort(tensors)
        raw = heads[0].chunk(len(links), dim=-1) if packed else heads
        target, mask = widened(target), operands.get("mask")
        if options.get("ignore_nan") and target.is_floating_point():
            present = ~target.isnan()
            target, mask = torch.where(present, target, 0.5), present if mask is None else present & mask
        terms = family.formula(*written_out_parameters(links, raw), *held, target, **own_options)
        if is_log_prob:
            return -terms
        return formulas.reduce(terms, mask, operands.get("weight"), options.get("dim"), options["reduction"])

    return loss
