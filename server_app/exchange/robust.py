"""What stands in for plain sums where a minority of the clients may send garbage."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fedrec_flwr.storage import Arrays

_LARGEST_RATIO = 5  # to the median client
_SMALL_TOTAL = 1000  # clients of a few users each differ by more than that ratio


def typical_sum(uploads: Sequence[Arrays], clients: int) -> Arrays:
    """The sum if every client had sent the median upload."""
    return {name: clients * np.median([u[name] for u in uploads], axis=0) for name in uploads[0]}


def capped(weights: Sequence[int]) -> list[int]:
    """A client cannot take over a weighted mean by claiming many rows."""
    most = round(_LARGEST_RATIO * float(np.median(weights)))
    return [min(weight, most) for weight in weights]


def plausible(uploads: Sequence[Arrays]) -> list[Arrays]:
    """Test totals that are neither negative nor outsized. Their sum is exact, unlike a median."""
    sizes = np.array([[np.abs(array).sum() for array in upload.values()] for upload in uploads])
    limits = _LARGEST_RATIO * np.median(sizes, axis=0) + _SMALL_TOTAL
    return [
        upload
        for upload, size in zip(uploads, sizes, strict=True)
        if (size <= limits).all() and all((array >= 0).all() for array in upload.values())
    ]
