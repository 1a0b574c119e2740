"""Options and initial weights that several baselines share, with or without torch."""

from __future__ import annotations

from typing import Annotated

import numpy as np
from pydantic import Field

Negatives = Annotated[int, Field(ge=1, le=100)]
Hidden = Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(min_length=1)]


def glorot(inputs: int, outputs: int, generator: np.random.Generator) -> np.ndarray:
    """The initial weights of a layer."""
    bound = (6 / (inputs + outputs)) ** 0.5
    return generator.uniform(-bound, bound, (inputs, outputs))
