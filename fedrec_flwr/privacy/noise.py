"""Noise whose every bit comes from the operating system's cryptographic generator."""

from __future__ import annotations

import secrets

import numpy as np

from fedrec_flwr.budget import Mechanism


def draw_noise(size: int, mechanism: Mechanism, scale: float, part: float = 1.0) -> np.ndarray:
    """One client's part of the noise: `1 / part` such draws add up to the mechanism's own."""
    if mechanism == "gaussian":
        return scale * part**0.5 * _normal(size)
    return scale * (_gamma(size, part) - _gamma(size, part))


def _uniform(size: int) -> np.ndarray:
    """In (0, 1]. With 64 bits a draw, those near 0, which make the tails, lie densely."""
    return (np.frombuffer(secrets.token_bytes(8 * size), np.uint64) + 0.5) * 2.0**-64


def _normal(size: int) -> np.ndarray:
    from scipy.special import ndtri  # slow to import

    signs = np.frombuffer(secrets.token_bytes(size), np.int8) + 0.5
    return np.copysign(ndtri(_uniform(size) / 2), signs)


def _gamma(size: int, shape: float) -> np.ndarray:
    """For a shape of at most 1: an exponential times a Beta draw, by Jöhnk's method."""
    draws = -np.log(_uniform(size))
    pending = np.arange(size if shape < 1 else 0)
    while len(pending):
        first = _uniform(len(pending)) ** (1 / shape)
        total = first + _uniform(len(pending)) ** (1 / (1 - shape))
        accepted = total <= 1
        draws[pending[accepted]] *= first[accepted] / total[accepted]
        pending = pending[~accepted]
    return draws
