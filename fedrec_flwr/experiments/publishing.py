"""What an experiment leaves for people: a page, its main tables as CSV and its charts as PNG."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fedrec_flwr.data.text import escape_formula
from fedrec_flwr.experiments.study import Study
from fedrec_flwr.reports.content import Bars, Block, Lines, Page, Spread, Table
from fedrec_flwr.reports.render import write_page, write_png
from fedrec_flwr.reports.wording import counted
from fedrec_flwr.storage import write_bytes


@dataclass(frozen=True)
class Findings:
    """A finished experiment."""

    folder: Path
    page: Page
    frames: dict[str, pd.DataFrame]  # each is also NAME.csv in the folder
    failures: dict[str, str]


def publish(study: Study[Any], page: Page, **frames: pd.DataFrame) -> Findings:
    """Write the files. One of `frames` takes the place of the page's table of that name."""
    for block in page.blocks():
        if isinstance(block, Lines | Bars) and block.name:
            write_png(study.folder / f"{block.name}.png", block)
        if isinstance(block, Table) and block.name and block.name not in frames:
            frames[block.name] = frame_of(
                dict(zip(block.columns, r, strict=True)) for r in block.rows
            )
    for name, frame in frames.items():
        safe = frame.map(lambda cell: escape_formula(cell) if isinstance(cell, str) else cell)
        text = safe.to_csv(index=False, lineterminator="\n", float_format="%.6g")
        write_bytes(study.folder / f"{name}.csv", text.encode(errors="backslashreplace"))
    write_page(study.folder / "report.html", page)
    return Findings(study.folder, page, frames, study.failures)


def frame_of(records: Iterable[dict[str, Any]]) -> pd.DataFrame:
    """A mean over several seeds gets its deviation beside it, in the column `NAME sd`."""
    rows: list[dict[str, Any]] = []
    for record in records:
        rows.append(row := {})
        for name, cell in record.items():
            row[name] = cell.mean if isinstance(cell, Spread) else cell
            if isinstance(cell, Spread) and cell.deviation is not None:
                row[f"{name} sd"] = cell.deviation
    frame = pd.DataFrame(rows)
    names = dict.fromkeys(name.removesuffix(" sd") for name in frame)
    return frame[[n for name in names for n in (name, f"{name} sd") if n in frame]]


def failure_blocks(study: Study[Any]) -> list[Block]:
    """A table of the runs that failed, if any did."""
    title = f"{counted(len(study.failures), 'run')} failed, and those trials are left out"
    return [Table(title, ("run", "cause"), list(study.failures.items()))] if study.failures else []


def seeds_text(study: Study[Any]) -> str:
    """Which seeds the figures come from."""
    first, last = study.seeds[0], study.seeds[-1]
    if first == last:
        return f"seed {first}"
    return f"mean ± standard deviation over seeds {first} to {last}"
