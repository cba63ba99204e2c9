"""A training step of an autoencoder for single cells, shaped like scVI's, with torch's likelihood and ours.

The counts are made up, and 90% of them are 0. `scvi_vae.py` does the same in scvi-tools, on real cells.
"""

import torch
import torch.nn.functional as F
from common import parse_options
from steps import compare_steps
from torch import Tensor, nn

import fusednll as fn

HIDDEN, LATENT = 128, 10


class Autoencoder(nn.Module):
    def __init__(self, genes: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(genes, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 2 * LATENT))
        self.decoder = nn.Sequential(nn.Linear(LATENT, HIDDEN), nn.ReLU())
        self.shares, self.gates = nn.Linear(HIDDEN, genes), nn.Linear(HIDDEN, genes)
        self.log_theta = nn.Parameter(torch.zeros(genes))

    def forward(self, counts: Tensor) -> Tensor:
        loc, log_var = self.encoder(counts.log1p()).chunk(2, -1)
        divergence: Tensor = 0.5 * (loc**2 + log_var.exp() - 1 - log_var).sum(-1)
        code = self.decoder(loc + torch.randn_like(loc) * (log_var / 2).exp())
        return (divergence + self.loss_of_each_cell(self.shares(code), self.gates(code), counts)).mean()

    def loss_of_each_cell(self, shares: Tensor, gates: Tensor, y: Tensor) -> Tensor:
        """A zero-inflated negative binomial, whose mean is a share of the cell's total count."""
        theta, log_mean = self.log_theta.exp(), shares.log_softmax(-1) + y.sum(-1, keepdim=True).log()
        log_total = (theta + log_mean.exp()).log()
        log_zero = theta * (self.log_theta - log_total)
        log_choose = (y + theta).lgamma() - theta.lgamma() - (y + 1).lgamma()
        log_count = log_zero + y * (log_mean - log_total) + log_choose
        log_prob = torch.where(y == 0, gates + F.softplus(log_zero - gates), log_count)
        return (F.softplus(gates) - log_prob).sum(-1)


class FusedAutoencoder(Autoencoder):
    def loss_of_each_cell(self, shares: Tensor, gates: Tensor, y: Tensor) -> Tensor:
        genes = fn.NegativeBinomial(fn.Softmax(shares), fn.Exp(self.log_theta), y.sum(-1, keepdim=True))
        return fn.nll(fn.ZeroInflated(genes, gates), y, dim=-1, reduction="sum")


def compare(small: bool, device: torch.device) -> None:
    cells, genes = (16, 200) if small else (1024, 2000)
    models = {}
    for name, model in (("eager", Autoencoder), ("fusednll", FusedAutoencoder)):
        torch.manual_seed(0)  # The same weights for both.
        models[name] = model(genes).to(device)
    counts = torch.poisson(torch.full((cells, genes), 0.1, device=device))
    title = f"A training step of a single-cell autoencoder, {cells} cells by {genes} genes"
    compare_steps(title, models, lambda model: model(counts), 0.05 if small else 2.0, device)


if __name__ == "__main__":
    compare(parse_options(__doc__).small, torch.device("cpu"))
