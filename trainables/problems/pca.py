"""Distributed PCA: find the top eigenvectors of sum p_i M_i, where M_i = A_i^T A_i / s_i."""

import math

import torch
from torch import Tensor

from ..data.dataset import Array, Data
from ..data.resident import Resident
from ..errors import require
from ..networks.products import project
from .problem import Batch, Constants, Gradient, Problem


def orthonormalize(z: Tensor) -> Tensor:
    """The Q of z = QR with a positive diagonal in R: [..., feature, component]."""
    q, r = torch.linalg.qr(z)
    signed: Tensor = torch.where(r.diagonal(dim1=-2, dim2=-1).unsqueeze(-2) < 0, -q, q)
    return signed


class PCA(Problem):
    """The model is an orthonormal Z [feature, component]; a sample's loss is what Z leaves of it."""

    def __init__(self, data: Data, *, components: int, dtype: torch.dtype, device: torch.device):
        self.dtype, self.device, self.samples = dtype, device, Resident(data, dtype, device)
        self.test = Resident(data, dtype, device, test=True) if data.test else self.samples
        features = math.prod(data.train.x.shape[1:])
        require(
            features <= 8192, f"problem: pca takes at most 8,192 features, and the data has {features:,}."
        )
        require(
            components < features, f"problem.components: must be fewer than the data's {features} features."
        )
        self.shape, self.parameters = (features, components), features * components
        self.flops, self.lanes, self.pool = 4 * self.parameters, max(1, 2**18 // self.parameters), 4096

    def _take(self, samples: Resident, rows: Tensor) -> Tensor:
        return samples.take(rows)[0].reshape(*rows.shape, -1).to(self.dtype)

    def initial(self, seed: int) -> tuple[Tensor, Tensor]:
        z = torch.randn(self.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
        x = orthonormalize(z).flatten().to(self.device, self.dtype)
        return x, x.new_empty(0)

    def gradient(self, x: Tensor, buffers: Tensor, batch: Batch) -> Gradient:
        """-M_i Z, the gradient of -tr(Z^T M_i Z) / 2."""
        # Each node's runs lie side by side, as [node, feature, run * component].
        z, samples = x.unflatten(2, self.shape).permute(1, 2, 0, 3).flatten(2), batch.rows.shape[-1]
        if samples < self.shape[0]:
            a = self._take(self.samples, batch.rows[0])
            z = a.mT @ (a @ z)
        else:  # M_i is smaller than the samples.
            if "moments" not in batch.kept:
                a = self._take(self.samples, batch.rows[0])
                batch.kept["moments"] = a.mT @ a
            z = batch.kept["moments"] @ z
        product = z.unflatten(2, (len(x), -1)).permute(2, 0, 1, 3).flatten(2)

        def add(out: Tensor, scale: Tensor) -> None:
            out.addcmul_(product, scale / -samples)

        return add

    def evaluate(self, x: Tensor, buffers: Tensor, rows: Tensor, test: bool) -> tuple[Tensor, None]:
        a = self._take(self.test if test else self.samples, rows)
        held = project(x.unflatten(1, self.shape).mT.flatten(0, 1), a).unflatten(0, (len(x), -1))
        return a.square_().sum(1) - held.square_().sum(1), None

    def state_dict(self, x: Tensor, buffers: Tensor, seed: int) -> dict[str, Tensor]:
        return {"weight": x.view(self.shape)}

    def constants(self, weights: Array) -> Constants:
        features, components = self.shape
        moment = torch.zeros(features, features, dtype=torch.float64, device=self.device)
        shares = torch.tensor(weights, device=self.device)
        for rows in torch.arange(len(weights), device=self.device).split(4096):
            a = self._take(self.samples, rows).double()
            moment.addmm_(a.T * shares[rows], a)
        values, vectors = torch.linalg.eigh(moment)
        top = vectors[:, -components:]

        def distance(x: Tensor) -> Tensor:
            """The spectral norm of (I - V V^T) Z."""
            z = x.unflatten(1, self.shape).double().nan_to_num()
            norm: Tensor = torch.linalg.matrix_norm(z - top @ (top.T @ z), ord=2)
            return norm

        return Constants(least=float(values[:-components].sum()), distance=distance)
