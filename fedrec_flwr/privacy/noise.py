"""Clipping and noise. Noise comes from the operating system's entropy, never from `seed`."""

from __future__ import annotations

import secrets

import numpy as np

from fedrec_flwr.privacy.budget import Mechanism


def draw_noise(size: int, mechanism: Mechanism, scale: float, part: float = 1.0) -> np.ndarray:
    """One client's part of the noise: `1 / part` such draws add up to the mechanism's own."""
    generator = np.random.Generator(np.random.PCG64DXSM(secrets.randbits(256)))
    if mechanism == "gaussian":
        return generator.normal(0, scale * part**0.5, size)
    return generator.gamma(part, scale, size) - generator.gamma(part, scale, size)


def clip_norm(vector: np.ndarray, bound: float, norm: int) -> np.ndarray:
    """The vector, shortened to `bound` if it is longer."""
    vector = vector.astype(np.float64)
    return vector / max(1.0, float(np.linalg.norm(vector, norm)) / bound)
