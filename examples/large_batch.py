"""Large-batch training under DDP, with step time and memory beside the same loss written out in torch.

    torchrun --standalone --nproc-per-node 2 examples/large_batch.py

A small network fills in hidden pixels of handwritten digits, each pixel a count of ink from 0 to 16. The data
are E. Alpaydin's, from the UCI Machine Learning Repository, as scikit-learn ships them.
"""

import os
import statistics
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.distributed as dist
from common import parse_options, save
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from torch import Tensor, nn

import fusednll as fn
from fusednll.bench.memory import peak_bytes
from fusednll.bench.timing import seconds_per_call

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


class Run(NamedTuple):
    losses: list[float]
    milliseconds: float
    mebibytes: float


def fused_loss(raw_rate: Tensor, ink: Tensor, hidden: Tensor) -> Tensor:
    return fn.nll(fn.Poisson(fn.Softplus(raw_rate)), ink, mask=hidden, group=dist.group.WORLD)


def eager_loss(raw_rate: Tensor, ink: Tensor, hidden: Tensor) -> Tensor:
    rate = nn.functional.softplus(raw_rate)
    losses = rate - ink * rate.log() + torch.lgamma(ink + 1)
    # Ranks hide different numbers of pixels, so each divides by the average number, as `group` does.
    count = hidden.sum()
    dist.all_reduce(count)
    return torch.where(hidden, losses, 0).sum() / (count / dist.get_world_size())


def train(loss_of: Loss, batch_size: int, steps: int, device: torch.device) -> Run:
    torch.manual_seed(dist.get_rank())  # DDP gives every rank the first one's weights.
    digits = torch.tensor(load_digits().data, dtype=torch.float32, device=device)
    ink = digits[torch.randint(len(digits), (batch_size,))]
    hidden = torch.rand_like(ink) < (dist.get_rank() + 1) / (2 * dist.get_world_size())
    visible = ink * ~hidden / 16
    network = nn.Sequential(nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 64))
    model = nn.parallel.DistributedDataParallel(network.to(device))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.03)
    losses = []

    def step() -> None:
        loss = loss_of(model(visible), ink, hidden)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.detach())

    seconds = statistics.median(seconds_per_call(step, 1, device) for _ in range(steps))
    memory = peak_bytes(step, device)
    curve = torch.stack(losses) / dist.get_world_size()
    dist.all_reduce(curve)
    return Run(curve.tolist(), seconds * 1e3, memory / 2**20)


def report(runs: dict[str, Run], title: str) -> None:
    print(title)
    figure = Figure(figsize=(11, 3.5), layout="constrained")
    curves, times, memory = figure.subplots(1, 3, width_ratios=(2, 1, 1))
    for (name, run), style in zip(runs.items(), ("-", "--"), strict=True):
        cost = f"{run.milliseconds:.1f} ms and {run.mebibytes:.1f} MiB a step"
        print(f"{name}: final NLL {run.losses[-1]:.4f}, {cost}")
        curves.plot(run.losses, style, label=name)
        times.bar(name, run.milliseconds)
        memory.bar(name, run.mebibytes)
    curves.set(xlabel="step", ylabel="NLL of a hidden pixel", title=title)
    times.set(title="Whole step, ms")
    memory.set(title="Peak in a step, MiB")
    curves.legend()
    save(figure, "large_batch")


if __name__ == "__main__":
    options = parse_options(__doc__)
    if "LOCAL_RANK" not in os.environ:
        raise SystemExit("start this with: torchrun --standalone --nproc-per-node 2 examples/large_batch.py")
    device = torch.device("cpu")
    if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    batch_size, steps = (1 << 10, 10) if options.small else (1 << (20 if device.type == "cuda" else 16), 60)
    runs = {
        name: train(loss, batch_size, steps, device)
        for name, loss in (("eager", eager_loss), ("fusednll", fused_loss))
    }
    if dist.get_rank() == 0:
        report(runs, f"{dist.get_world_size()} x {batch_size} UCI digits on {device.type}")
    dist.barrier()  # A rank that exits straight after an all-reduce can abort in one of gloo's threads.
    dist.destroy_process_group()
