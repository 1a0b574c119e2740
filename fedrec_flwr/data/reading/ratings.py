"""Ratings: their scale, the numbers that stand for none, and the lone ones outside it."""

from __future__ import annotations

import math

import numpy as np

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.attributes.encoding import to_number
from fedrec_flwr.data.public import ASSUMED_RANGE, lowest_like
from fedrec_flwr.data.reading.known import Known
from fedrec_flwr.data.reading.names import YES_OR_NO, columns_named
from fedrec_flwr.data.reading.numbers import ODD_ROWS, Cells, most_odd_rows, read_numbers
from fedrec_flwr.data.reading.table import Table
from fedrec_flwr.data.report import Report
from fedrec_flwr.data.text import quoted
from fedrec_flwr.errors import FedrecError

OFF_SCALE = "with a rating outside the scale"
_USUAL_TOPS = np.array([1, 5, 10, 100, np.inf])
_CLIFF = 30  # a scale ends at a rating that has so many times the rows of all above it


def default_min_rating(ratings: np.ndarray | None, column_name: str, known: Known) -> float | None:
    """The lowest rating that is a like; None if all are."""
    if known.rating_range or ratings is None:
        return lowest_like(known.rating_range)
    if known.declared_only:
        return lowest_like((0, 1) if column_name in YES_OR_NO else ASSUMED_RANGE)
    return lowest_like(rating_range(ratings))


def rating_range(ratings: np.ndarray | None) -> tuple[float, float] | None:
    """The lowest and the highest rating, if there is any."""
    if ratings is None or np.isnan(ratings).all():
        return None
    # Through text, so that an end is 0.1 and not float32's 0.10000000149.
    return float(str(np.nanmin(ratings))), float(str(np.nanmax(ratings)))


def read_ratings(
    table: Table, column: int, options: ReadOptions, known: Known, report: Report
) -> tuple[np.ndarray, np.ndarray]:
    """One float32 a row, NaN where there is no rating; and the rows that are outside the scale."""
    cells = Cells(table, column)
    ratings, counts = read_numbers(cells, "rating", options), np.bincount(cells.codes)
    ratings[np.isin(ratings, _unrated_marks(ratings, counts, options, known))] = np.nan
    if (unrated := np.isnan(ratings)[cells.codes]).any():
        report.notes.append(
            f"{unrated.sum():,} rows have no rating and are kept "
            f"(the first: {table.place(int(unrated.argmax()))})"
        )
    outside = np.zeros(len(ratings), bool)
    are_counts = columns_named("count", [table.name_of(column)])
    if not (known.range_declared or known.declared_only or are_counts or options.read_as):
        outside = _outside_scale(cells, ratings, counts, known, report)
    ratings[outside] = np.nan
    return ratings[cells.codes], outside[cells.codes]


def _unrated_marks(
    ratings: np.ndarray, counts: np.ndarray, options: ReadOptions, known: Known
) -> list[float]:
    """The numbers that stand for no rating: -1 beside stars, and 0 too beside 1 to 10."""
    if given := options.missing_ratings:
        marks = [] if given.lower() == "none" else [to_number(n) for n in given.split(",")]
        if any(map(math.isnan, marks)):
            raise FedrecError(f"missing-ratings={quoted(given)}: write numbers, or none.")
        return marks
    ends = known.rating_range
    others = np.where((ratings == 0) | (ratings == -1), np.nan, ratings)
    if ends is None and not known.declared_only and (ends := rating_range(others)):
        rare = counts[others < 1].sum() <= min(ODD_ROWS, most_odd_rows(counts.sum()))
        if not options.read_as:
            ends = max(ends[0], 1) if rare else ends[0], _scale(others, counts)[1]
    if ends is None or ends[0] < 1 or not 3 <= ends[1] <= 10:
        return []
    return [-1, 0] if ends[1] > 5 else [-1]


def _outside_scale(
    cells: Cells, ratings: np.ndarray, counts: np.ndarray, known: Known, report: Report
) -> np.ndarray:
    """A mask of the distinct ratings."""
    if np.isnan(ratings).all():
        return np.zeros(len(ratings), bool)
    low, high = _scale(ratings, counts)
    outside = (ratings < low) | (ratings > high)
    if known.rating_range:
        low, high = np.array(known.rating_range, np.float32)
        outside &= (ratings < low) | (ratings > high)
        # The rows that showed the range may have lacked the ends of its scale.
        floor = 0 if 0 <= low < high <= 10 else -np.inf
        outside |= (ratings < floor) | (ratings > _USUAL_TOPS[_USUAL_TOPS.searchsorted(high)])
    cause = f"is outside the scale of the other ratings, {low:g} to {high:g}."
    if (count := counts[outside].sum()) > max(ODD_ROWS, most_odd_rows(counts.sum()) * 2):
        cells.refuse(outside, f"{cause} So are {count - 1:,} more. Train anew on one scale.")
    if count:
        first = cells.table.cell_error(int(outside[cells.codes].argmax()), cells.column, cause)
        more = f", with {count - 1:,} more" if count > 1 else ""
        report.warnings.append(
            f"{first} It is set aside{more}; rating-range in schema.toml declares another scale."
        )
    return outside


def _scale(ratings: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The lowest and the highest rating, but for a few that would make it another scale."""
    rated = ~np.isnan(ratings)
    values, places = np.unique(ratings[rated], return_inverse=True)
    rows = np.bincount(places, counts[rated])
    above, few = rows.sum() - np.cumsum(rows), most_odd_rows(rows.sum())
    crosses_a_top = np.diff(_USUAL_TOPS.searchsorted(values), append=-1) != 0
    is_cliff = (above <= ODD_ROWS) & (rows >= _CLIFF * above)
    high = values[np.argmax((above <= few) & (crosses_a_top | is_cliff))]
    # Among stars a negative number, or a 0, would move the middle of the scale.
    negative, zeros = rows[values < 0].sum(), rows[values == 0].sum()
    kept = values[values <= high]
    if 1 <= high <= 10 and negative <= few and len(kept[kept >= 0]) > 1:
        kept = kept[kept > 0] if 1 < high <= 5 and zeros <= min(ODD_ROWS, few) else kept[kept >= 0]
    return kept[0], high
