"""`where`: which items have a value, or a number in a range."""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, compress

import numpy as np
import pandas as pd

from fedrec_flwr.data.attributes.amounts import split_amount
from fedrec_flwr.data.attributes.encoding import Attribute, split_cell, to_number
from fedrec_flwr.data.attributes.inference import MOSTLY, holds_lists
from fedrec_flwr.data.text import listed, quoted
from fedrec_flwr.runs.request import BadField

_COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def number_in(text: str) -> float:
    """With a unit or without; NaN if there is none."""
    return split_amount(text)[0] if math.isnan(number := to_number(text)) else number


class Column(ABC):
    """Its methods give masks of the catalogue."""

    name: str
    is_numeric: bool
    values: Sequence[str]  # that it holds

    def matching(self, sign: str, values: Sequence[str]) -> np.ndarray:
        """Any of the values for `=`, none of them for `!=`, and all of them as bounds."""
        if sign not in _COMPARE:
            return self._having(values) ^ (sign == "!=")
        if not self.is_numeric:
            raise BadField(
                "where", f"{quoted(self.name)} holds no numbers, so {sign} cannot apply."
            )
        bounds = [number_in(value) for value in values]
        if not bounds or any(map(math.isnan, bounds)):
            raise BadField("where", f"{quoted(self.name)} {sign} needs a number, such as 19.99.")
        return self._within(sign, min(bounds) if "<" in sign else max(bounds))

    @abstractmethod
    def text_of(self, item: int) -> str:
        """An item's cell."""

    @abstractmethod
    def _having(self, values: Sequence[str]) -> np.ndarray: ...

    @abstractmethod
    def _within(self, sign: str, bound: float) -> np.ndarray: ...

    def _unknown(self, value: str) -> BadField:
        choices = 'any number, or a range such as price<20 or {"price": {"<": 20}}'
        choices = choices if self.is_numeric else listed(self.values) or "nothing"
        cause = f"Unknown value {quoted(value)} of {quoted(self.name)}. Choose from: {choices}."
        return BadField("where", cause)


class FileColumn(Column):
    """As the items file has it now. `kept` is what the run made of it, if anything."""

    def __init__(
        self, name: str, cells: pd.Series, kept: Attribute | None, exact_spelling: bool
    ) -> None:
        self.name, self._kept, self._fold = name, kept, str if exact_spelling else str.casefold
        self._codes, distinct = cells.factorize()
        self._cells: list[str] = distinct.tolist()
        self._numbers = np.array([number_in(cell) for cell in self._cells])
        filled = np.array([bool(cell) for cell in self._cells])[self._codes]
        numbers = np.count_nonzero(~np.isnan(self._numbers)[self._codes])
        self.is_numeric = bool(numbers >= max(MOSTLY * filled.sum(), 1))
        self.is_numeric |= kept is not None and kept.kind == "number"
        self._separator = kept.separator if kept and kept.kind == "tags" else self._mark()

    def _mark(self) -> str | None:
        marks = "" if self.name == "title" else "|,;" if holds_lists(self.name) else "|"
        return next((mark for mark in marks if any(mark in cell for cell in self._cells)), None)

    @property
    def holds_bins(self) -> bool:
        """As `fedrec partition` writes a number."""
        kept = self._kept
        return bool(kept and kept.kind == "number" and {*self._cells} <= {"", *kept.labels})

    @cached_property
    def values(self) -> list[str]:  # type: ignore[override]
        return sorted({part for cell in self._cells for part in self._parts(cell)})

    def text_of(self, item: int) -> str:
        return self._cells[self._codes[item]]

    def _parts(self, cell: str) -> list[str]:
        return split_cell(cell, self._separator)

    @cached_property
    def _holders(self) -> dict[str, list[int]]:
        """A value that the run knew stays valid when its last item has gone."""
        known = self._kept.values if self._kept else ()
        holders: dict[str, list[int]] = {self._fold(value): [] for value in known}
        for code, cell in enumerate(self._cells):
            for part in self._parts(cell):
                holders.setdefault(self._fold(part), []).append(code)
        return holders

    def _having(self, values: Sequence[str]) -> np.ndarray:
        chosen = np.zeros(len(self._cells), bool)
        # Codes such as 007 and 7 differ, but the prices 20 and 20.00 do not.
        amounts = self.is_numeric and (self._kept is None or self._kept.kind == "number")
        for value in chain.from_iterable(map(self._parts, values)):
            if amounts and not math.isnan(number := number_in(value)):
                chosen |= self._numbers == number
            elif (holders := self._holders.get(self._fold(value))) is not None:
                chosen[holders] = True
            elif not self.is_numeric or math.isnan(number_in(value)):
                raise self._unknown(value)
        return chosen[self._codes]

    def _within(self, sign: str, bound: float) -> np.ndarray:
        return _COMPARE[sign](self._numbers, bound)[self._codes]


class KeptColumn(Column):
    """As the run kept it, for want of an items file: the commonest values, or a number's bins."""

    def __init__(self, attribute: Attribute, features: np.ndarray) -> None:
        self._attribute, self._features = attribute, features
        self.name, self.values = attribute.name, attribute.labels
        self._numbers = np.array([*map(to_number, attribute.values)])
        self.is_numeric = not np.isnan(self._numbers).any()

    def text_of(self, item: int) -> str:
        return "|".join(compress(self.values, self._features[item]))

    def _having(self, values: Sequence[str]) -> np.ndarray:
        wanted = np.zeros(len(self.values), bool)
        for value in chain.from_iterable(map(self._attribute.parts, values)):
            if (position := self._attribute.position(value)) is None:
                raise self._unknown(value)
            wanted[position] = True
        return self._features @ wanted > 0

    def _within(self, sign: str, bound: float) -> np.ndarray:
        numbers = self._numbers
        if edges := self._attribute.edges:
            if bound not in edges or sign not in ("<", ">="):
                raise BadField(
                    "where",
                    f"no items file has the numbers of {quoted(self.name)}, and the run kept only "
                    f"bins. Name one with --data, or use < or >= with one of "
                    f"{listed(f'{edge:.15g}' for edge in edges)}.",
                )
            numbers = np.array([-np.inf, *edges])
        return self._features @ _COMPARE[sign](numbers, bound) > 0
