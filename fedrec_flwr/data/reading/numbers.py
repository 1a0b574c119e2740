"""Numbers as people write them: decimal points or commas, grouped thousands, gaps."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.reading.table import Table, distinct
from fedrec_flwr.data.text import MISSING

TRUTH = dict.fromkeys(["true", "t", "yes", "y", "like", "liked", "up", "thumbs up", "👍"], 1.0)
TRUTH |= dict.fromkeys(
    ["false", "f", "no", "n", "dislike", "disliked", "down", "thumbs down", "👎"], 0.0
)
_NEGATIVE = r"^\((\d.*)\)$|^(\d.*)-$|^" + "\N{MINUS SIGN}"
ODD_ROWS = 3


def most_odd_rows(rows: float) -> float:
    """So many of a column's cells may be slips, and must not decide how the others are read."""
    return max(rows / 100, min(ODD_ROWS, rows / 20))


def _pattern(decimal: str, group: str) -> str:
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group} \xa0\u202f'][0-9]{{3}})+)"
    return f"[-+]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


def _read(cells: pd.Series, decimal: str) -> np.ndarray:
    """NaN where a cell is no number with this decimal mark."""
    mark, group = (",", ".") if decimal == "comma" else (".", ",")
    plain = cells.str.replace(f"[{group} \xa0\u202f']", "", regex=True).str.replace(mark, ".")
    valid = pa.array(plain.where(cells.str.fullmatch(_pattern(mark, group))), pa.large_string())
    return np.asarray(valid.cast(pa.float64()).to_numpy(zero_copy_only=False))


class Cells:
    """The distinct cells of one column: each is parsed once, however often it occurs."""

    def __init__(self, table: Table, column: int) -> None:
        self.table, self.column = table, column
        self.codes, values = distinct(table.columns[column])
        self.text: pd.Series = values.to_pandas()
        self.missing: np.ndarray = self.text.str.lower().isin(MISSING).to_numpy()

    def refuse(self, faulty: np.ndarray, cause: str) -> None:
        """Raise an error about the first row that holds one of the faulty cells."""
        if faulty.any():
            raise self.table.cell_error(int(faulty[self.codes].argmax()), self.column, cause)

    def numbers(self, options: ReadOptions) -> np.ndarray:
        """Each distinct cell as a number or NaN, with one decimal mark for the whole column."""
        # Only text has a spelling: typed formats always come with a point.
        if options.decimal and self.table.separator:
            return _read(self.text, options.decimal)
        point, comma = _read(self.text, "point"), _read(self.text, options.decimal or "comma")
        only_point = ~np.isnan(point) & np.isnan(comma)
        only_comma = ~np.isnan(comma) & np.isnan(point)
        if only_point.any() or only_comma.any():
            return comma if only_comma.sum() > only_point.sum() else point
        differ = (point != comma) & ~np.isnan(point)
        # 1.234 is in doubt where a spreadsheet with decimal commas may have written it: among
        # semicolons, or among tabs and next to a whole number such as 56.
        separator = self.table.separator
        doubtful = separator == ";" or (separator == "\t" and (point == comma).any())
        if doubtful or self.text[differ].str.contains(",").any():
            first = differ.argmax()
            self.refuse(
                differ,
                f"may be {point[first]:.15g} or {comma[first]:.15g}. "
                "Set decimal=point or decimal=comma.",
            )
        return point


def read_numbers(cells: Cells, role: str, options: ReadOptions) -> np.ndarray:
    """Each distinct cell as a float32: yes is 1, no is 0, and a gap is NaN."""
    # Accounts write a return as (1), 1- or with a typeset minus.
    cells.text = cells.text.str.replace(_NEGATIVE, r"-\1\2", regex=True)
    truth = cells.text.str.lower().str.replace("_", " ").map(TRUTH).to_numpy(float)
    numbers = np.where(np.isnan(truth), cells.numbers(options), truth)
    cells.refuse(
        ~cells.missing & ~(np.abs(numbers) <= np.finfo(np.float32).max),
        f"is not a number like the others. Correct it, or set {role}-column (none to leave it "
        "out) or decimal.",
    )
    return (numbers + 0.0).astype(np.float32)  # adding zero turns -0 into 0
