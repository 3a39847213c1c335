"""Analytic instances: node i minimizes F_i(w) = w.H_i w / 2 - b_i.w, with exact gradients."""

import numpy as np
import torch
from torch import Tensor

from ..data.dataset import Array, Data, Samples
from ..data.resident import Resident
from .problem import Batch, Constants, Gradient, Problem, distance_from


class Quadratic(Problem):
    """A node's one sample is its (H_i, b_i)."""

    def __init__(self, data: Data, *, start: float, dtype: torch.dtype, device: torch.device):
        self.data, self.start, self.dtype, self.device = data, start, dtype, device
        self.samples = Resident(data, dtype, device)
        self.parameters = data.train.y.shape[1]
        self.flops = 2 * self.parameters**2
        self.lanes, self.pool = max(1, 2**18 // self.parameters), 4096

    def initial(self, seed: int) -> tuple[Tensor, Tensor]:
        x = torch.full((self.parameters,), self.start, dtype=self.dtype, device=self.device)
        return x, x.new_empty(0)

    def gradient(self, x: Tensor, buffers: Tensor, batch: Batch) -> Gradient:
        if not batch.kept:
            batch.kept["hessians"], batch.kept["targets"] = self.samples.take(batch.rows[0])
        by_node = torch.baddbmm(
            batch.kept["targets"], x.transpose(0, 1), batch.kept["hessians"][:, 0], beta=-1
        )

        def add(out: Tensor, scale: Tensor) -> None:
            out.addcmul_(by_node.transpose(0, 1), scale)

        return add

    def evaluate(self, x: Tensor, buffers: Tensor, rows: Tensor, test: bool) -> tuple[Tensor, None]:
        hessians, targets = self.samples.take(rows)
        return ((x @ hessians) * x).sum(-1).T / 2 - x @ targets.T, None

    def constants(self, weights: Array) -> Constants:
        hessians, targets = self.data.train.x, self.data.train.y
        hessian, target = np.tensordot(weights, hessians, 1), weights @ targets
        optimum, spectra = np.linalg.solve(hessian, target), np.linalg.eigvalsh(hessians)
        interpolates = bool(np.allclose(hessians @ optimum, targets))
        # Where all gradients vanish at the optimum, g_i = H_i H^-1 grad f, which gives rho.
        ratios = hessians @ np.linalg.inv(hessian)
        point = torch.tensor(optimum, dtype=self.dtype, device=self.device)
        return Constants(
            smoothness=float(np.abs(spectra).max()),
            convexity=float(spectra.min()),
            growth=float(np.linalg.norm(ratios, 2, axis=(1, 2)).max() ** 2) if interpolates else None,
            optimum=point,
            least=float(-target @ optimum / 2) + 0.0,
            interpolates=interpolates,
            distance=distance_from(point),
        )


def _nodes(hessians: Array, targets: Array) -> Data:
    return Data(Samples(hessians, targets), owners=np.arange(len(hessians)))


def tridiagonal(nodes: int, block: int, mu: float) -> Data:
    """A path of `nodes * block` springs, `block` to a node, tied down at both ends and pulled at one."""
    size = nodes * block + 1
    springs = (np.eye(size)[:-1] - np.eye(size)[1:]).reshape(nodes, block, size)
    hessians, targets = springs.mT @ springs + mu * np.eye(size), np.zeros((nodes, size))
    hessians[0, 0, 0] += 1
    hessians[-1, -1, -1] += 1
    targets[0, 0] = 1
    return _nodes(hessians, targets)


def parabolas(curvatures: list[float]) -> Data:
    """f_i(x) = curvature_i x^2 / 2"""
    return _nodes(np.array(curvatures).reshape(-1, 1, 1), np.zeros((len(curvatures), 1)))
