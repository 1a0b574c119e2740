"""Numbers with a unit, such as `$1,299.00` or `1,5 kg`."""

from __future__ import annotations

import math
import re

_CURRENCIES = "US\\$|R\\$|Rs\\.?|[$€£¥₹₩₽₺]|USD|EUR|GBP|CHF|CAD|AUD|JPY|CNY|INR|kr\\.?|zł|Kč"
_MEASURES = "%|[mk]?g|lbs?|oz|[mck]?m|in|ft|[mc]?l|[kmgt]b|k?w|h|hours|mins?|minutes|years|pages"
_AMOUNT = re.compile(
    rf"(?:({_CURRENCIES}) ?)?(-?\d+(?:[.,' ]\d+)*) ?({_CURRENCIES}|{_MEASURES})?", re.IGNORECASE
)


def split_amount(cell: str) -> tuple[float, str]:
    """The number and its unit; NaN and "" if the cell is not both."""
    found = _AMOUNT.fullmatch(cell)
    if not found or bool(found[1]) == bool(found[3]):
        return math.nan, ""
    digits, unit = re.sub("[' ]", "", found[2]), (found[1] or found[3]).casefold()
    *groups, last = re.split("[.,]", digits)
    marks = re.findall("[.,]", digits)
    # Three digits after the only kind of mark are thousands, except in 0.250 or 1.250 kg.
    thousands = len(last) == 3 and len(set(marks)) == 1 and groups[0].lstrip("-") != "0"
    if thousands and (marks != ["."] or re.fullmatch(_CURRENCIES, unit, re.IGNORECASE)):
        return float("".join(groups) + last), unit
    return float(f"{''.join(groups)}.{last}" if marks else last), unit
