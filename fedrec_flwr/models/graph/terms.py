"""Items as sparse rows: their attribute values, and the TF-IDF of their words."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fedrec_flwr.data.histories import starts_of
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.system.parallel import in_parallel

_MOST_WORDS = 60  # of one item
_MOST_TERMS = 20_000
_ATTRIBUTES_LENGTH = 0.8  # of a typical item's; its text has length 1
_MOST_OTHERS = 20_000  # items besides the model's own, from which the words are learned
_AT_ONCE = 2**16  # items
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\x{30fc}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"


class TfIdf:
    """Over the words and word pairs that several of the first texts hold. Rows have length 1."""

    def __init__(self, texts: list[str], spaced_only: bool = False) -> None:
        self._spaced_only = spaced_only
        owner, words = _words(texts, spaced_only)
        self._words = words.unique()
        owner, terms = self._terms(owner, words)
        terms, columns = np.unique(terms, return_inverse=True)
        held = _held(owner, columns, (len(texts), len(terms)))
        counts = np.bincount(held.indices, minlength=len(terms))
        kept = np.sort(np.argsort(-counts, kind="stable")[:_MOST_TERMS])
        kept = kept[counts[kept] > 1]
        self._kept = pa.array(terms[kept])
        self._rarity = (1 + np.log((1 + len(texts)) / (1 + counts[kept]))).astype(np.float32)
        self.rows = self._weighted(held[:, kept])

    def __call__(self, texts: list[str]) -> sparse.csr_array:
        """The rows of other texts."""
        owner, terms = self._terms(*_words(texts, self._spaced_only))
        columns = _places(pa.array(terms), self._kept)
        shape = len(texts), len(self._kept)
        return self._weighted(_held(owner[columns >= 0], columns[columns >= 0], shape))

    def _terms(self, owner: np.ndarray, words: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """A number for each word and each pair of neighbours, with its text."""
        numbers = _places(words, self._words)
        paired = np.flatnonzero(
            (owner[1:] == owner[:-1]) & (numbers[1:] >= 0) & (numbers[:-1] >= 0)
        )
        pairs = (numbers[paired] + 1) * len(self._words) + numbers[paired + 1]
        return np.append(owner, owner[paired]), np.append(numbers, pairs)

    def _weighted(self, held: sparse.csr_array) -> sparse.csr_array:
        rows = sparse.csr_array((self._rarity[held.indices], held.indices, held.indptr), held.shape)
        rows.data /= np.repeat(np.sqrt(rows.power(2).sum(axis=1)), np.diff(rows.indptr))
        return rows


def _words(texts: list[str], spaced_only: bool) -> tuple[np.ndarray, pa.Array]:
    """The first words of all texts, and the text of each."""
    folded = pa.array([text.casefold() for text in texts], pa.large_string())
    plain = spaced_only or pc.all(pc.string_is_ascii(folded)).as_py()
    if not plain:
        # Each sign of such a script is a word, so pairs of neighbours find most real words.
        folded = pc.replace_substring_regex(folded, rf"({_UNSPACED}\pM*)", r" \1 ")
    # Marks are the vowels of Indian scripts.
    split = pc.split_pattern_regex(folded, r"[^\pL\pN_]+" if plain else r"[^\pL\pM\pN_]+")
    words = split.flatten()
    kept = pc.greater(pc.utf8_length(words), 1)
    if not plain:
        kept = pc.or_(kept, pc.match_substring_regex(words, _UNSPACED))
    long = np.flatnonzero(kept)
    owner = split.value_parent_indices().to_numpy()[long]
    early = np.arange(len(owner)) - starts_of(np.bincount(owner))[owner] < _MOST_WORDS
    return owner[early], words.take(long[early])


def _places(values: pa.Array, known: pa.Array) -> np.ndarray:
    return np.asarray(pc.index_in(values, known).fill_null(-1), np.int64)


def _held(owner: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    places = owner.astype(np.int32), columns.astype(np.int32)
    return sparse.csr_array((np.ones(len(owner), bool), places), shape)


class Terms:
    """Most of a huge catalogue is never asked for, so only some rows are made at once."""

    def __init__(self, catalogue: Catalogue, items: np.ndarray) -> None:
        self._catalogue, self._made = catalogue, np.zeros(len(catalogue), bool)
        self._made[items] = True
        others = np.flatnonzero(~self._made)
        self._made[others[:: len(others) // _MOST_OTHERS + 1]] = True
        made = np.flatnonzero(self._made)
        self._place = np.cumsum(self._made, dtype=np.int32) - 1
        values = int(np.count_nonzero(catalogue.features[made]))
        self._scale = np.float32(_ATTRIBUTES_LENGTH * (len(made) / max(values, 1)) ** 0.5)
        self._words = TfIdf(self._texts(made), catalogue.spaced_only)
        self._rows = self._joined(made, self._words.rows)

    def __bool__(self) -> bool:
        """Whether the catalogue says anything about its items."""
        return self._rows.nnz > self._rows.shape[0]

    def of(self, items: np.ndarray) -> sparse.csr_array:
        """These items x an intercept, the attribute values and the terms."""
        if self._made[items].all():
            return self._rows[self._place[items]]
        pieces = np.array_split(items, 1 + len(items) // _AT_ONCE)
        rows = in_parallel(lambda some: self._joined(some, self._words(self._texts(some))), pieces)
        return sparse.vstack(list(rows), "csr")

    def summed(self, history: sparse.csr_array) -> sparse.csr_array:
        """Users x terms, from users x catalogue."""
        if self._rows.shape[0] == history.shape[1]:
            return history @ self._rows
        items, places = np.unique(history.indices, return_inverse=True)
        parts = history.data, places, history.indptr
        return sparse.csr_array(parts, (history.shape[0], len(items))) @ self.of(items)

    def _texts(self, items: np.ndarray) -> list[str]:
        texts = self._catalogue.titles, self._catalogue.descriptions
        columns = [column[items] for column in texts if column is not None]
        return [*map(" ".join, zip(*columns, strict=True))] if columns else [""] * len(items)

    def _joined(self, items: np.ndarray, words: sparse.csr_array) -> sparse.csr_array:
        intercept = sparse.csr_array(np.ones((len(items), 1), np.float32))
        values = sparse.csr_array(self._catalogue.features[items], dtype=np.float32)
        return sparse.hstack([intercept, values * self._scale, words], "csr")
