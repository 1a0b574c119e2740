"""The peer: read a CSV of ratings and fit `implicit` ALS, tuned for MovieLens 1M.

Prints its own timings as JSON. With a second argument it also ranks for every user.
"""

from __future__ import annotations

import json
import sys
import time

import numpy as np
import pandas as pd
from implicit.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits


def main() -> None:
    rows = pd.read_csv(sys.argv[1], usecols=["user", "item"])
    user, item = (pd.factorize(rows[column])[0] for column in ("user", "item"))
    matrix = sparse.csr_matrix((np.ones(len(rows), np.float32), (user, item)))
    with threadpool_limits(1, "blas"):  # as implicit asks: it has threads of its own
        model = AlternatingLeastSquares(128, regularization=40, alpha=2, use_gpu=False)
        started = time.perf_counter()
        model.fit(matrix, show_progress=False)
        seconds = {"fit": time.perf_counter() - started}
    if len(sys.argv) > 2:
        started = time.perf_counter()
        model.recommend(np.arange(matrix.shape[0]), matrix, N=20)
        seconds["recommend"] = time.perf_counter() - started
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
