"""Data sets drawn from a seed. They need no files."""

import numpy as np

from ..errors import require
from .dataset import Array, Data, Samples

MAX_NUMBERS = 250_000_000


def _require_size(samples: int, features: int) -> None:
    require(samples >= 1, f"data.samples: must be at least 1, not {samples}.")
    require(features >= 1, f"data.features: must be at least 1, not {features}.")
    require(
        samples * features <= MAX_NUMBERS,
        f"data: {samples:,} samples of {features:,} features pass the limit of {MAX_NUMBERS:,} numbers. "
        "Ask for fewer.",
    )


def _generator(seed: int) -> np.random.Generator:
    require(seed >= 0, f"data.seed: must be 0 or more, not {seed}.")
    return np.random.default_rng(seed)


def _portable(x: Array) -> Array:
    """Rounds off the last bits, in which processors differ, so that a sweep resumes on another machine."""
    return x.astype(np.float32).astype(np.float64)


def hyperplane(*, samples: int = 10_000, features: int = 100, margin: float = 0.0, seed: int = 0) -> Data:
    """Points uniform in [-1, 1]^features, labelled by their side of a random plane through the origin.

    A point nearer to the plane than `margin` is drawn again.
    """
    _require_size(samples, features)
    require(0 <= margin <= 0.75, f"data.margin: must be from 0 to 0.75, not {margin}.")
    rng = _generator(seed)
    normal = rng.standard_normal(features)
    normal /= np.linalg.norm(normal)
    x = rng.uniform(-1, 1, (samples, features))
    near = np.flatnonzero(np.abs(x @ normal) < margin)
    while len(near):
        x[near] = rng.uniform(-1, 1, (len(near), features))
        near = near[np.abs(x[near] @ normal) < margin]
    return Data(Samples(x, (x @ normal > 0).astype(np.int64)), classes=("-1", "+1"), separator=normal)


def synthetic(*, alpha: float = 1.0, beta: float = 1.0, nodes: int = 100, seed: int = 0) -> Data:
    """synthetic(alpha, beta) of Li et al.: each node labels its own Gaussian with its own linear model.

    `alpha` spreads the nodes' models, and `beta` their feature means. Both are standard deviations.
    """
    require(0 <= alpha <= 1e6, f"data.alpha: must be from 0 to 1e6, not {alpha}.")
    require(0 <= beta <= 1e6, f"data.beta: must be from 0 to 1e6, not {beta}.")
    require(1 <= nodes <= 10_000, f"data.nodes: must be from 1 to 10,000, not {nodes}.")
    features, classes = 60, 10
    rng = _generator(seed)
    sizes = rng.lognormal(4, 2, nodes).astype(np.int64) + 50
    spread = np.arange(1, features + 1) ** -0.6
    xs, ys = [], []
    for size in sizes:
        model = rng.normal(rng.normal(0, alpha), 1, (features + 1, classes))
        mean = rng.normal(rng.normal(0, beta), 1, features)
        xs.append(_portable(rng.normal(mean, spread, (size, features))))
        ys.append((xs[-1] @ model[:-1] + model[-1]).argmax(1))
    return Data(
        Samples(np.concatenate(xs), np.concatenate(ys)),
        classes=tuple(map(str, range(classes))),
        owners=np.repeat(np.arange(nodes), sizes),
    )


def spectrum(*, samples: int = 2_000, features: int = 30, decay: float = 0.9, seed: int = 0) -> Data:
    """Unlabelled Gaussian rows for PCA. Their covariance has eigenvalues decay^j, along random axes."""
    _require_size(samples, features)
    require(features <= 4_096, f"data.features: must be at most 4,096, not {features}.")
    require(0 < decay <= 1, f"data.decay: must be above 0 and at most 1, not {decay}.")
    rng = _generator(seed)
    axes = np.linalg.qr(rng.standard_normal((features, features))).Q
    x = (rng.standard_normal((samples, features)) * decay ** (np.arange(features) / 2)) @ axes
    return Data(Samples(_portable(x), np.empty((samples, 0))))
