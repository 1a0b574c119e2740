"""Formats whose cells have types: DataFrames, Parquet and spreadsheets."""

from __future__ import annotations

import io
import json
import math
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.limits import check_limit
from fedrec_flwr.data.reading.header import SAMPLE_ROWS, find_start
from fedrec_flwr.data.reading.table import PADDING, Table, text_column, trimmed
from fedrec_flwr.data.report import Report
from fedrec_flwr.data.text import listed, printable
from fedrec_flwr.errors import FedrecError

_EXACT_FLOATS = 2**53
_EXACT_IN_SHEETS = 10**15  # a spreadsheet keeps 15 digits of a number
_SEQUENCES = (list, tuple, np.ndarray)
LISTS = "holds lists, not single ids. Write one id a row."  # which `|` joins without loss
_NESTED = "holds lists or objects, not single ids. Write one id a row."
_BINARY = "holds bytes that are not text. Store ids as text, for example with bytes.hex."
_ROUNDED = "holds numbers so long that they have lost digits. Store ids as text."


def _cell_text(value: Any) -> str:
    if isinstance(value, str) and value.isascii():
        return value  # the common case, quickly
    if isinstance(value, _SEQUENCES):
        return "|".join(map(_cell_text, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_FLOATS:
        return str(int(value))
    return str(value).encode(errors="backslashreplace").decode()


def _column_text(series: pd.Series) -> pa.ChunkedArray:
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes = series.cat.codes.to_numpy()
        names = _column_text(series.cat.categories.to_series())
        return names.take(pa.array(codes, mask=codes < 0)).fill_null("")
    if isinstance(series.dtype, pd.SparseDtype):
        series = pd.Series(series.to_numpy())
    if series.dtype.kind == "f":
        present = series.dropna().astype(float)
        if ((present % 1 == 0) & (present.abs() < _EXACT_FLOATS)).all():
            series = series.astype("Int64")  # ids turn into floats where some are missing
    if series.dtype.kind in "iufM" or isinstance(series.dtype, pd.StringDtype):
        cells = _without_zone(pa.array(series, from_pandas=True)).cast(pa.large_string())
        return trimmed(pa.chunked_array(cells if isinstance(cells, pa.ChunkedArray) else [cells]))
    return trimmed(text_column([_cell_text(value) for value in series.tolist()]))


def _without_zone(cells: Any) -> Any:
    """Moments that have a zone become text in UTC, as they are stored.

    To give the local time, Arrow and pandas would need a zone database, which slim systems lack.
    """
    if not (pa.types.is_timestamp(cells.type) and cells.type.tz):
        return cells
    text = cells.cast(pa.timestamp(cells.type.unit)).cast(pa.string())
    return pc.binary_join_element_wise(text, "Z", "")


def _why_not_ids(series: pd.Series, exact_below: float) -> str | None:
    if series.dtype.kind == "f":
        digits = np.finfo(series.iloc[:0].to_numpy().dtype).nmant + 1
        return _ROUNDED if (series.dropna().astype(float).abs() >= 2**digits).any() else None
    if series.dtype != object and not isinstance(series.dtype, pd.ArrowDtype):
        return None
    cause = None
    for value in series.tolist():
        if isinstance(value, str):
            continue
        if isinstance(value, dict | set):
            return _NESTED
        if isinstance(value, _SEQUENCES):
            if any(isinstance(v, (*_SEQUENCES, dict)) or "|" in str(v) for v in value):
                return _NESTED
            cause = LISTS
        elif isinstance(value, bytes) and "\ufffd" in _cell_text(value):
            return _BINARY
        elif isinstance(value, int | float) and abs(value) >= exact_below:
            return _ROUNDED
    return cause


def _not_ids(columns: Iterable[pd.Series], exact_below: float = math.inf) -> dict[int, str]:
    causes = (_why_not_ids(series, exact_below) for series in columns)
    return {at: cause for at, cause in enumerate(causes) if cause}


def read_frame(name: str, frame: pd.DataFrame, form: str = "a DataFrame") -> Table:
    """Read a DataFrame; a named index counts as columns."""
    if any(level is not None and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    check_limit("rows", len(frame), name)
    check_limit("columns", frame.shape[1], name)
    unnamed = list(frame.columns) == list(range(frame.shape[1]))
    header = None if unnamed else [str(column).strip(PADDING) for column in frame.columns]
    columns = [_column_text(series) for _, series in frame.items()]
    not_ids = _not_ids(series for _, series in frame.items())
    return Table(name, form, header, columns, np.arange(1, len(frame) + 1), "row", not_ids=not_ids)


def read_parquet(name: str, data: bytes) -> Table:
    """Read Parquet, keeping whole numbers exact where a column has gaps."""
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
        check_limit("rows", file.metadata.num_rows, name)
        frame = _with_zones_as_text(file.read()).to_pandas(integer_object_nulls=True)
    except (pa.ArrowException, OSError) as error:
        raise FedrecError(f"{printable(name)}: damaged or cut-off Parquet ({error}).") from error
    return read_frame(name, frame, "Parquet")


def _with_zones_as_text(table: pa.Table) -> pa.Table:
    """pandas' own notes in the file would put the zones back."""
    if notes := table.schema.pandas_metadata:
        for column in notes["columns"]:
            if column.get("pandas_type") == "datetimetz":
                column |= {"pandas_type": "unicode", "numpy_type": "object", "metadata": None}
    metadata = {"pandas": json.dumps(notes)} if notes else None
    return pa.table(list(map(_without_zone, table.columns)), table.column_names, metadata=metadata)


def read_workbook(
    name: str, data: bytes, options: ReadOptions, report: Report, interactions: bool
) -> Table:
    """Read the visible sheet of an xlsx file that holds the table."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            workbook = pd.ExcelFile(io.BytesIO(data), engine="openpyxl")
            shown = [sheet.title for sheet in workbook.book if sheet.sheet_state == "visible"]
            sheets = workbook.parse(shown, header=None, dtype=object, na_filter=False)
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise FedrecError(f"{printable(name)}: not a readable xlsx file ({error}).") from error
    filled = {title: sheet for title, sheet in sheets.items() if sheet.size}
    filled = {title: sheet for title, sheet in filled.items() if min(sheet.shape) > 1} or filled
    if len(filled) != 1:
        cause = (
            f"has several sheets ({listed(filled)}); save one by itself"
            if filled
            else "shows no table"
        )
        raise FedrecError(f"{printable(name)}: the file {cause}.")
    [(title, sheet)] = filled.items()
    columns = read_frame(name, sheet).columns
    rows = list(zip(*(column[:SAMPLE_ROWS].to_pylist() for column in columns), strict=True))
    start = find_start(name, rows, options, interactions)
    above = np.flatnonzero([any(row) for row in rows[: start.row]]) + 1
    report.put_aside(name, "above the table", "row", above)
    return Table(
        name,
        f"sheet '{title}' of a workbook",
        start.header,
        [column[start.data_row :] for column in columns],
        np.arange(start.data_row, len(sheet)) + 1,
        "row",
        not_ids=_not_ids((series for _, series in sheet.items()), _EXACT_IN_SHEETS),
    )
