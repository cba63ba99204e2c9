"""What wrapped.pt and wrapped.pt2 hold. Running this module writes those files if they are missing."""

from pathlib import Path

import torch

import fusednll as fn

PICKLED, EXPORTED = Path(__file__).with_suffix(".pt"), Path(__file__).with_suffix(".pt2")
TARGET = torch.tensor([[0.0, 2.0, 1.0], [3.0, 0.0, 2.0]], dtype=torch.float64)


def head():
    return torch.linspace(-1, 1.75, 36, dtype=torch.float64).reshape(2, 3, 6).requires_grad_()


def distributions(head):
    loc, raw, logits = fn.chunk(head, 3)
    return [
        fn.ZeroInflated(fn.NegativeBinomial(fn.Softmax(head[..., 0], 0), 2.0, 5.0), head[..., 1]),
        fn.Censored(fn.Affine(fn.Mixture(fn.Laplace(loc, fn.Exp(raw)), logits), 1.0, -2.0), 0.0, 2.5),
        fn.Mixture(fn.Censored(fn.Affine(fn.Normal(head, 1.0), scale=0.5), upper=2.5), head),
        fn.PoissonMultinomial(fn.Sigmoid(head[..., 2]), 0, 0.25),
        fn.Categorical(logits=head),
    ]


def losses(distributions):
    return torch.stack([fn.nll(each, TARGET) for each in distributions])


class Fused(torch.nn.Module):
    def forward(self, head):
        first, _, *others = distributions(head)
        return losses([first, *others])


if __name__ == "__main__":
    if not PICKLED.exists():
        torch.save(distributions(head().detach()), PICKLED)
    if not EXPORTED.exists():
        program = torch.export.export(Fused(), (head(),))
        for node in program.graph.nodes:  # They hold the paths of the machine that exported it.
            node.meta.pop("stack_trace", None)
        torch.export.save(program, EXPORTED)
