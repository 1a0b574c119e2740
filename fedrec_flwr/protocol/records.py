"""Arrays in Flower's records, and digests of what a message holds."""

from __future__ import annotations

import hashlib
import json
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord

from fedrec_flwr.storage import Arrays


def to_record(arrays: Arrays) -> ArrayRecord:
    """Named arrays in Flower's form."""
    return ArrayRecord({name: Array(np.asarray(array)) for name, array in arrays.items()})


def from_record(record: ArrayRecord) -> Arrays:
    """Undo `to_record`."""
    return {name: array.numpy() for name, array in record.items()}


def digest_of(values: Any, arrays: Arrays | None = None) -> str:
    """Of JSON values and named arrays."""
    named = sorted((arrays or {}).items())
    layout = [[name, array.dtype.str, array.shape] for name, array in named]
    digest = hashlib.sha256(json.dumps([values, layout], sort_keys=True).encode())
    for _, array in named:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
