"""The opened graph's leading eigenvectors, found on the server, and the gains of filters on them.

With G the pairs and D the items' users, a step multiplies by (D + s)^-a G (D + s)^-a: the graph
convolution item -> user -> item over all clients' users, less the pairs below the floor.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from fedrec_flwr.models.graph.staircase import Strips
from fedrec_flwr.storage import Arrays
from fedrec_flwr.system.parallel import in_parallel, one_thread

BANDS = (1 / 16, 1 / 4, 1.0)  # of the eigenvectors: where each filter's gain is one half
_SMOOTHING = 20  # keeps the rarest items from dominating
_STEEPNESS = 2.5
_STRIPS = 4  # of a product, each on one thread, so that the cores do not change a bit of it


def default_dimensions(items: int) -> int:
    """A large catalogue has many small neighbourhoods, and each needs a direction."""
    return 128 if items < 8192 else 256


def random_basis(items: int, dimensions: int, seed: int) -> np.ndarray:
    """Columns of unit length, nearly orthogonal."""
    shape = items, min(dimensions, items)
    signs = np.random.default_rng(seed).integers(0, 2, shape, np.int8)
    return (2 * signs - 1).astype(np.float32) * np.float32(items**-0.5)


def orthonormalise(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Left singular vectors and singular values, through the Gram matrix: far quicker than QR."""
    exact = vectors.astype(np.float64) if vectors.size < 2**22 else vectors
    strips = np.array_split(exact, _STRIPS if exact.size > 2**18 else 1)
    with one_thread():
        gram = sum(in_parallel(lambda strip: (strip.T @ strip).astype(np.float64), strips))
        squares, rotation = np.linalg.eigh(gram)
        floor = max(squares[-1] * 10 * np.finfo(exact.dtype).eps, 1e-30)
        values = np.sqrt(np.maximum(squares[::-1], floor))
        rotation = (rotation[:, ::-1] / values).astype(exact.dtype)
        basis = np.vstack(
            list(in_parallel(lambda strip: strip @ rotation, strips)), dtype=np.float32
        )
    return basis, values.astype(np.float32)


def propagate(
    pairs: Strips | sparse.csr_array,
    counts: np.ndarray,
    basis: np.ndarray,
    steps: int,
    extra: np.ndarray | None = None,
) -> Arrays:
    """The basis after so many steps, at least one. `extra` has dense rows of further users."""
    # Where directions are few for so many items, popular ones must not take them all.
    power = float(np.interp(len(counts), (5_000, 20_000), (0.42, 0.5)))
    scale = ((counts + _SMOOTHING) ** -power).astype(np.float32)
    for _ in range(steps):
        spread = _product(pairs, sent := basis * scale[:, None])
        if extra is not None:
            spread += extra.T @ (extra @ sent)
        basis, values = orthonormalise(spread * scale[:, None])
    gains = np.array([gain(values, band * len(values)) for band in BANDS])
    return {"scale": scale, "basis": basis, "gains": gains}


def _product(matrix: Strips | sparse.csr_array, dense: np.ndarray) -> np.ndarray:
    if isinstance(matrix, Strips):
        return matrix @ dense
    return np.hstack(
        list(in_parallel(lambda columns: matrix @ columns, np.array_split(dense, _STRIPS, 1)))
    )


def gain(values: np.ndarray, cutoff: float) -> np.ndarray:
    """For each eigenvalue; one half at the place `cutoff`."""
    half = max(float(np.interp(cutoff, np.arange(len(values)), values)), 1e-3 * values[0])
    powered = (values / half) ** _STEEPNESS
    return (powered / (powered + 1)).astype(np.float32)
