"""Times as epoch seconds, from numbers in any usual unit or from dates."""

from __future__ import annotations

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.reading.names import EXACT_SECONDS
from fedrec_flwr.data.reading.numbers import ODD_ROWS, Cells, most_odd_rows
from fedrec_flwr.data.reading.table import Table

_UNITS = {"seconds": 1.0, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_EARLIEST, _LATEST = -6e10, 1e11  # the years 68 and 5138
_SERIAL_OF_1970 = 25_569
_THREE_NUMBERS = r"\d{1,2}[-/. ]+\d{1,2}[-/., ]+(?:\d{4}|\d{2})$"
_ORDERS = {"day-first": "%d-%m-%y", "month-first": "%m-%d-%y", "year-first": "%y-%m-%d"}
_COMPACT = {1: "%Y%m%d", 1e2: "%Y%m%d%H", 1e4: "%Y%m%d%H%M", 1e6: "%Y%m%d%H%M%S"}
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_DAY_AND_CLOCK = (
    r"(?is)^(?P<day>.*?)(?:[ T,]+(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:\.\d+)?))?\pZ?(?:(?P<half>[AP])\.?M\.?)? ?(?:Z|UTC|GMT)? ?"
    r"(?:(?P<sign>[-+])(?P<zone_hour>[01]?\d)(?::?(?P<zone_minute>[0-5]\d))?)?)?$"
)
# As text that no id, price or version number has.
_DAYS = (
    r"(?:19|20)\d\d([-/.])\d\d?\1\d\d?",
    r"\d\d?([-/.])\d\d?\2\d{4}|\d\d?/\d\d?/\d\d|\d\d([-.])\d\d\3\d\d",
    rf"(?:\w{{3}},? )?(?:\d\d?[- ]{_MONTH}\w*|{_MONTH}\w* \d\d?),?[- ]\d{{2,4}}",
    r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d",
)
DATE = re.compile(rf"(?i)(?:{'|'.join(_DAYS)})(?:[ T,]+\d\d?:\d\d.*)?")
_NOT_A_TIME = "is not a time like the others. Correct it, or set time-column (none for no times)."


def read_times(
    table: Table, column: int, options: ReadOptions, usual_order: str | None = None
) -> tuple[np.ndarray, str]:
    """Epoch seconds, NaN where absent, and the reading that was chosen.

    `usual_order` is that of day, month and year in earlier rows from the same source.
    """
    if pc.any(no_date := pc.starts_with(table.columns[column], "0000-00-00")).as_py():
        table = table.with_cells(column, pc.if_else(no_date, "", table.columns[column]))  # MySQL's
    if (plain := _cast(table.columns[column], pa.float64())) is not None:
        seconds, reading = _from_numbers(table, column, plain, options)
    elif (plain := _from_iso(table.columns[column])) is not None:
        seconds, reading = plain, "dates"
    elif pc.any(pc.match_substring(table.columns[column], ":")).as_py():
        # Moments are nearly all distinct and slow to parse; their days are few.
        days, clock = _split_clock(table.columns[column])
        cells = Cells(table.with_cells(column, days), column)
        seconds, reading = _from_dates(cells, options, usual_order)
        seconds += clock
    else:
        cells = Cells(table, column)
        numbers = cells.numbers(options)
        if 2 * np.isnan(numbers[~cells.missing]).sum() < (~cells.missing).sum():
            cells.refuse(np.isnan(numbers) & ~cells.missing, _NOT_A_TIME)
            seconds, reading = _from_numbers(table, column, numbers[cells.codes], options)
        else:
            seconds, reading = _from_dates(cells, options, usual_order)
    if (absurd := (seconds < _EARLIEST) | (seconds >= _LATEST)).any():
        raise table.cell_error(int(absurd.argmax()), column, _NOT_A_TIME)
    return seconds, reading


def order_in(reading: str) -> str | None:
    """The `date-order` that a reading names."""
    return next((order for order in _ORDERS if order in reading), None)


def _cast(cells: pa.ChunkedArray, kind: pa.DataType) -> np.ndarray | None:
    try:
        cells[:100].cast(kind)  # failing on a whole column is slow
        return np.asarray(cells.cast(kind).to_numpy())
    except pa.ArrowInvalid:
        return None


def _from_iso(cells: pa.ChunkedArray) -> np.ndarray | None:
    for zone in (None, "UTC"):
        if (moments := _cast(cells, pa.timestamp("us", zone))) is not None:
            return moments.view(np.int64) / 1e6
    return None


def _split_clock(cells: pa.ChunkedArray) -> tuple[pa.ChunkedArray, np.ndarray]:
    """Each cell without the time of day at its end, and that time in seconds after 00:00 UTC."""
    parts = pc.extract_regex(cells, _DAY_AND_CLOCK)

    def number(name: str) -> np.ndarray:
        digits = pc.utf8_lpad(pc.struct_field(parts, name), 1, "0")
        return np.asarray(digits.cast(pa.float64()).to_numpy())

    def holds(name: str, text: str) -> np.ndarray:
        return np.asarray(pc.equal(pc.ascii_upper(pc.struct_field(parts, name)), text).to_numpy())

    hour = number("hour")
    hour = hour + 12 * (holds("half", "P") & (hour < 12)) - 12 * (holds("half", "A") & (hour == 12))
    ahead = (60 * number("zone_hour") + number("zone_minute")) * np.where(holds("sign", "-"), -1, 1)
    seconds = 3600 * hour + 60 * (number("minute") - ahead) + number("second")
    return pc.struct_field(parts, "day"), seconds


def _from_numbers(
    table: Table, column: int, numbers: np.ndarray, options: ReadOptions
) -> tuple[np.ndarray, str]:
    if table.header and table.header[column] == EXACT_SECONDS:
        return numbers, "epoch seconds"
    filled = ~np.isnan(numbers)
    few = 0 if options.read_as else most_odd_rows(filled.sum())

    def nearly_all(fitting: np.ndarray) -> bool:
        return bool((filled & ~fitting).sum() <= few)

    def checked(seconds: np.ndarray) -> np.ndarray:
        if (odd := filled & np.isnan(seconds)).any():
            raise table.cell_error(int(odd.argmax()), column, _NOT_A_TIME)
        return seconds

    if filled.any() and nearly_all(days := (numbers >= 20_000) & (numbers < 80_000)):
        seconds = np.rint((numbers - _SERIAL_OF_1970) * 86_400)
        return checked(np.where(days, seconds, np.nan)), "spreadsheet day numbers"
    for scale, spelling in _COMPACT.items():
        if options.read_as and scale in (1e2, 1e4):
            continue
        if nearly_all(dates := (numbers >= 19e6 * scale) & (numbers < 21e6 * scale)):
            digits = pd.Series(numbers).where(dates).round().astype("Int64").astype("string")
            if nearly_all(~np.isnan(seconds := _seconds(digits, spelling))):
                return checked(seconds), "dates without separators"
    least, most = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    if least >= 1_011_900 and most <= 31_122_099:
        years = numbers[~np.isnan(numbers)] % 10_000
        if ((years >= 1900) & (years < 2100)).all():
            raise table.cell_error(
                int(np.nanargmax(numbers)),
                column,
                "looks like a date that ends in its year. Write it with separators, as in "
                "2024-01-31, or set time-column=none.",
            )
    for unit, per_second in _UNITS.items():
        if most / per_second < _LATEST:
            # What is a recent time in a coarser unit would land in January 1970.
            coarser = (numbers >= 1e8) & (numbers < 1e7 * per_second) if per_second > 1 else None
            if coarser is not None and coarser.any():
                raise table.cell_error(
                    int(coarser.argmax()),
                    column,
                    f"is in another unit than the {unit} in {table.place(np.nanargmax(numbers))}. "
                    "Use one unit, or set time-column=none.",
                )
            return (numbers / per_second if per_second > 1 else numbers), f"epoch {unit}"
    return numbers, "epoch seconds"


def _seconds(text: pd.Series, spelling: str) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # an unknown zone is reported as not a time
        moments = pd.to_datetime(text, format=spelling, utc=True, errors="coerce")
    micros = moments.dt.tz_localize(None).to_numpy("datetime64[us]")
    return np.where(np.isnat(micros), np.nan, micros.view(np.int64) / 1e6)


def _unambiguous(text: pd.Series) -> np.ndarray:
    """Dates that start with their year or spell their month; NaN for the rest."""
    year_first = text.str.match(r"\d{4}[-/.](?:0?[1-9]|1[0-2])[-/.]\d").to_numpy(bool)
    seconds = _seconds(text.where(year_first), "ISO8601")
    spelled = text.str.contains(_MONTH, case=False) & text.str.contains(r"(?:^|\D)\d+\D+\d\d")
    spelled &= text.str.contains(r"\d{4}|^\d{1,2}[- ][A-Za-z]+[- ]\d\d(?: |$)")
    slow = np.isnan(seconds) & (year_first | spelled.to_numpy(bool))
    # The general parser reads "UTC+2" as two hours behind UTC, so give it the bare offset.
    loose = text[slow].str.replace(r"(?:UTC|GMT) ?([-+])", r"\1", regex=True)
    seconds[slow] = _seconds(loose, "mixed")
    return seconds


def _in_order(text: pd.Series, order: str) -> np.ndarray:
    """Dates of three numbers, whose year has four digits or two."""
    dashed = text.str.replace(r"\D+", "-", regex=True)
    short = _seconds(dashed, _ORDERS[order])
    if order == "year-first":
        return short
    return np.where(np.isnan(short), _seconds(dashed, _ORDERS[order].replace("y", "Y")), short)


def _from_dates(
    cells: Cells, options: ReadOptions, usual_order: str | None
) -> tuple[np.ndarray, str]:
    numeric = cells.text.str.match(_THREE_NUMBERS).to_numpy(bool)
    seconds, reading = np.full(len(numeric), np.nan), "dates"
    seconds[~numeric] = _unambiguous(cells.text[~numeric])
    if numeric.any():
        orders = [options.date_order] if options.date_order else list(_ORDERS)
        readings = {order: _in_order(cells.text[numeric], order) for order in orders}
        rows = np.bincount(cells.codes)[numeric]
        unread = {order: rows[np.isnan(values)].sum() for order, values in readings.items()}
        if usual_order in readings and unread[usual_order] <= max(ODD_ROWS, rows.sum() / 10):
            readings = {usual_order: readings[usual_order]}
        best = min(readings, key=unread.__getitem__)
        seconds[numeric], reading = readings[best], f"{best} dates"
        faulty = np.zeros(len(numeric), bool)
        faulty[numeric] = np.isnan(readings[best])
        cells.refuse(faulty, f"is not a {best} date. Correct it, or set date-order.")
        # A slip or two must not settle the order for all the other rows.
        odd = 0 if options.read_as else min(ODD_ROWS, most_odd_rows(rows.sum()))
        for order, other in readings.items():
            faulty[numeric] = differ = (other != readings[best]) & ~np.isnan(other)
            if differ.any() and unread[order] <= odd:
                one, two = (
                    f"{pd.Timestamp(values[differ.argmax()], unit='s'):%d %B %Y}"
                    for values in (readings[best], other)
                )
                cells.refuse(
                    faulty, f"may be {one} or {two}. Set date-order={best} or date-order={order}."
                )
    cells.refuse(np.isnan(seconds) & ~cells.missing, _NOT_A_TIME)
    return seconds[cells.codes], reading
