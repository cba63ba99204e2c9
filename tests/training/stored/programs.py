"""What the stored files hold. `python -m tests.training.stored.programs` writes those that are missing.

A stored file is never rewritten: it stands for one that a user saved, with the oldest supported torch.
"""

from pathlib import Path

import torch

import fusednll as fn

FOLDER = Path(__file__).parent


class Losses(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.poisson = fn.PoissonNLLLoss(log_input=False, full=True, eps=0.25, reduction="sum")
        self.gaussian = fn.GaussianNLLLoss(full=True, eps=0.75)
        self.likelihood = fn.LikelihoodLoss(ignore_nan=True, dim=-1, constant="drop", beta=0.5)

    def forward(self, head, target, mask):
        return losses(dict(self.named_children()), head, target, mask)


def losses(modules, head, target, mask):
    loc, raw = fn.chunk(head, 2)
    gappy = target.masked_fill(target == 0, torch.nan)
    return (
        modules["poisson"](raw.tensor.exp(), target),
        modules["gaussian"](loc.tensor, target, 0.5),
        modules["likelihood"](fn.Normal(loc, std=fn.Softplus(raw, floor=0.2)), gappy, mask),
    )


def inputs():
    return (
        torch.linspace(-1, 1, 12, dtype=torch.float64).reshape(2, 6).requires_grad_(),
        torch.tensor([[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]], dtype=torch.float64),
        torch.tensor([[True, True, True], [True, False, True]]),
    )


def write_missing():
    program = torch.export.export(Losses(), inputs())
    program.example_inputs = None
    for name, each in (("exported.pt2", program), ("decomposed.pt2", program.run_decompositions())):
        for node in each.graph.nodes:
            node.meta.pop("stack_trace", None)  # It holds the writer's paths.
        if not (FOLDER / name).exists():
            with (FOLDER / name).open("wb") as file:
                torch.export.save(each, file)
    if not (FOLDER / "modules.pt").exists():
        torch.save(dict(Losses().named_children()), FOLDER / "modules.pt")


if __name__ == "__main__":
    write_missing()
