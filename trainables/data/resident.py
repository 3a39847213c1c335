"""Samples on the device that trains on them."""

import warnings

import torch
from torch import Tensor

from .dataset import Array, Data


def _share(array: Array, device: torch.device) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # Shared arrays are read-only; nothing here writes.
        return torch.from_numpy(array).to(device)


class Resident:
    """The training or test samples of a data set. On a CPU they stay in shared memory."""

    def __init__(self, data: Data, dtype: torch.dtype, device: torch.device, *, test: bool = False) -> None:
        samples = data.test if test else data.train
        assert samples is not None
        self.x, self.y, self.dtype = _share(samples.x, device), _share(samples.y, device), dtype
        self.standardize = [_share(part, device).to(dtype) for part in data.standardize or ()]
        self.shifts = bool(data.standardize and data.standardize[0].any())

    def take(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Fresh copies of the inputs and targets at `rows`, [*rows.shape, ...]. Integers stay integers."""
        flat = rows.reshape(-1)
        x, y = self.x.index_select(0, flat), self.y.index_select(0, flat)
        if self.standardize:
            shift, scale = self.standardize
            x = x.to(self.dtype)
            (x.sub_(shift) if self.shifts else x).mul_(scale)
        elif x.dtype != self.dtype and x.is_floating_point():
            x = x.to(self.dtype)
        if y.dtype != self.dtype and y.is_floating_point():
            y = y.to(self.dtype)
        return x.view(rows.shape + x.shape[1:]), y.view(rows.shape + y.shape[1:])
