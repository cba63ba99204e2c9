"""scvi-tools' own VAE, with its zero-inflated negative binomial likelihood fused. Needs the extra `models`.

The data are 700 blood cells by 765 genes from 10x Genomics' PBMC 68k, as scanpy ships them.
"""

import copy
from types import SimpleNamespace
from typing import Any

import numpy as np
import scanpy
import scvi
import torch
from common import parse_options
from steps import compare_steps, quiet_lightning
from torch import Tensor

import fusednll as fn


class FusedVAE(scvi.module.VAE):
    """For SCVI's default settings. Outside training, scvi-tools reads attributes of its own distribution."""

    def generative(self, z: Tensor, library: Tensor, batch_index: Tensor, **others: Any) -> dict[str, Any]:
        if not self.training:
            return super().generative(z, library, batch_index, **others)
        hidden = self.decoder.px_decoder(z, batch_index)
        raw_shares = self.decoder.px_scale_decoder[0](hidden)  # The layer before its softmax.
        counts = fn.NegativeBinomial(fn.Softmax(raw_shares), fn.Exp(self.px_r), exposure=library.exp())
        likelihood = fn.ZeroInflated(counts, self.decoder.px_dropout_decoder(hidden))
        # `likelihood` would serve as it is. Summing the genes in the kernel saves a second pass over them.
        by_cell = SimpleNamespace(log_prob=lambda x: -fn.nll(likelihood, x, dim=-1, reduction="sum")[:, None])
        return {"px": by_cell, "pl": None, "pz": torch.distributions.Normal(torch.zeros_like(z), 1)}


class FusedSCVI(scvi.model.SCVI):
    _module_cls = FusedVAE


def blood_cells() -> scanpy.AnnData:
    """scanpy keeps log(1 + 10,000 count / the cell's total) to three decimals, which rounding undoes."""
    shipped = scanpy.datasets.pbmc68k_reduced()
    counts = np.expm1(shipped.raw.X.toarray()) * shipped.obs["n_counts"].to_numpy()[:, None] / 1e4
    return scanpy.AnnData(counts.round().astype(np.float32))


options = parse_options(__doc__)
quiet_lightning()
scvi.settings.verbosity = "ERROR"
models = {}
for name, model_class in (("stock", scvi.model.SCVI), ("fusednll", FusedSCVI)):
    torch.manual_seed(0)  # The same weights for both.
    cells = blood_cells()
    model_class.setup_anndata(cells)
    models[name] = model_class(cells)

for batch_size in (128, len(cells)):
    batch = next(iter(scvi.dataloaders.AnnDataLoader(models["stock"].adata_manager, batch_size=batch_size)))
    compare_steps(
        f"scVI, {batch_size} cells by {cells.n_vars} genes",
        {name: copy.deepcopy(model.module) for name, model in models.items()},
        lambda module: module(batch)[-1].loss,  # noqa: B023
        seconds=0.1 if options.small else 10,
    )

epochs = 2 if options.small else 50
print(f"After {epochs} epochs of SCVI.train")
for name, model in models.items():
    scvi.settings.seed = 0
    model.train(epochs, accelerator="cpu", enable_progress_bar=False)
    print(f"  {name:>8}: negative ELBO {-model.get_elbo():.3f}")
