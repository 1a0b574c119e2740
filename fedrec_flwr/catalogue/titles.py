"""Titles reduced to keys, which are equal however a title was typed."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

_ARTICLES = frozenset(
    {"the", "a", "an", "le", "la", "les", "l", "el", "los", "las", "il", "der", "die", "das"}
)
_OFTEN_LEFT_OUT = ("the", "and")
_NUMERALS = {"ii": "2", "iii": "3", "iv": "4", "v": "5", "vi": "6", "vii": "7", "viii": "8"}
_NUMERALS |= {"ix": "9", "x": "10"}
_WORD = re.compile(r"[^ +#]+[+#]*")  # C++ and C# are not C
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_WORD_BREAK = re.compile(r"(?<!\d) | (?!\d)")  # 1.5 is not 15
# Before a number these are no punctuation: -2.00 is not +2.00, and 1/2 is not 1.2.
_SIGNS = dict.fromkeys("-\u2010\u2011\u2012\u2013\u2212\uff0d", "minus")
_SIGNS |= {"+": "plus", "\uff0b": "plus", "±": "plusminus", "/": "over"}
_SIGNS |= {"<": "below", "≤": "below", ">": "above", "≥": "above"}
_SIGN = re.compile(
    r"(?<![0-9A-Za-z])[-+\u2010-\u2013\u2212\uff0b\uff0d](?=[.,]?\d)"
    r"|[±<>≤≥](?= ?\d)|(?<= )\+(?= \d)|(?<=\d)/(?=\d)"
)
_REMARK = re.compile(r"(?<=\S)\s*[(\[][^()\[\]]*[)\]]")


class _Folding(dict[int, str]):
    """For `str.translate`: letters lose case and accent, and punctuation becomes a space."""

    def __missing__(self, code: int) -> str:
        if unicodedata.category(chr(code))[0] not in "LMN":
            return self.setdefault(code, " ")
        plain = unicodedata.normalize("NFKD", chr(code)).casefold()
        plain = re.sub("[\u0300-\u036f]", "", plain).replace("\u2044", " over ")
        return self.setdefault(code, plain.translate(_SPELLED_OUT))


_SPELLED_OUT = str.maketrans({"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "\u0131": "i"})
_FOLDING = _Folding({ord("&"): " and ", ord("+"): "+", ord("#"): "#"})


class TitleKeys(NamedTuple):
    """Equal `letters` or `unordered` are one title. The others also need the year to agree.

    There are two of each since "L.A." and "LA" differ in their articles, but not in letters.
    """

    letters: str  # with "the" anywhere
    unordered: str  # with any article anywhere
    loose_letters: str  # without "the" and "and", and with II as 2
    loose_unordered: str
    main: str  # `loose_unordered` without remarks in brackets


def words_of(text: str) -> list[str]:
    """Without case, accents or punctuation."""
    text = _SIGN.sub(lambda sign: f" {_SIGNS[sign[0]]} ", _THOUSANDS.sub("", text))
    return _WORD.findall(text.translate(_FOLDING))


def keys_of(title: str) -> TitleKeys:
    """They are empty for a title with no letter or digit."""
    words = words_of(title)
    loose = _loosened(words)
    main = _loosened(words_of(short)) if (short := _REMARK.sub("", title)) != title else loose
    made: dict[str, str] = {}  # equal keys share their memory
    keys = _spelled(words), _unordered(words), _spelled(loose), _unordered(loose), _unordered(main)
    return TitleKeys(*(made.setdefault(key, key) for key in keys))


def _loosened(words: list[str]) -> list[str]:
    return [_NUMERALS.get(word, word) for word in words if word not in _OFTEN_LEFT_OUT]


def _spelled(words: list[str]) -> str:
    return _joined([word for word in words if word != "the"]) + "/the" * words.count("the")


def _unordered(words: list[str]) -> str:
    articles = sorted(word for word in words if word in _ARTICLES)
    return "/".join([_joined([word for word in words if word not in _ARTICLES]), *articles])


def _joined(words: list[str]) -> str:
    joined = "".join(words)
    return joined if joined.isalpha() else _WORD_BREAK.sub("", " ".join(words))
