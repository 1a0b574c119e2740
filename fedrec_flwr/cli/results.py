"""A run's test results as tables for other programs and for papers."""

from __future__ import annotations

import json

import pandas as pd

from fedrec_flwr.cli.output import Format, print_frame, print_prose
from fedrec_flwr.runs.gain_text import client_table
from fedrec_flwr.runs.text import describe_test, rankings_of
from fedrec_flwr.summary import Summary


def print_metrics(rankings: dict[str, dict[str, float]], form: Format) -> None:
    """One row a metric, and one column a ranking."""
    frame = pd.DataFrame(rankings).drop(index="users", errors="ignore").reset_index(names="metric")
    if form == Format.TABLE:  # only the model has rating errors
        frame = frame.astype(object).where(frame.notna(), "")
        frame = frame.map(lambda cell: f"{cell:.4f}" if isinstance(cell, float) else cell)
    print_frame(frame, form)


def print_run(summary: Summary, form: Format) -> None:
    """JSON is the whole summary. LaTeX has a second table, of the clients."""
    if form == Format.JSON:
        print(json.dumps(summary))
        return
    print_metrics(rankings_of(summary), form)
    print_prose([f"{describe_test(summary).removesuffix('.')}."], form)
    if form == Format.LATEX and summary.get("per-client"):
        print_prose(["NDCG@20 of each client's own users"], form)
        columns, *rows = client_table(summary["per-client"])
        print_frame(pd.DataFrame(rows, columns=columns), form)
