"""What a module's `forward` may ask for, by the names of its arguments."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor

from fedrec_flwr.data.calendar import DAY
from fedrec_flwr.data.histories import Histories

OF_A_PAIR = ("item", "item_features", "edge_label_index")
OF_A_USER = ("user", "user_features", "history", "history_weight", "history_rating", "history_time")
OF_THE_GRAPH = ("edge_index", "x", "edge_weight", "edge_rating", "edge_time")
# The field of `Histories` that each of these inputs holds.
COLUMNS = {
    f"{side}_{name}": column
    for side in ("history", "edge")
    for name, column in (("weight", "strength"), ("rating", "rating"), ("time", "time"))
}
_ABSENT = {"strength": 1.0, "rating": 0.0, "time": 0.0}


def column_of(rows: Histories, column: str) -> np.ndarray:
    """One of `COLUMNS`, with a number in every row."""
    values, absent = getattr(rows, column), _ABSENT[column]
    return np.full(len(rows.item), absent) if values is None else np.nan_to_num(values, nan=absent)


@dataclass(frozen=True)
class Inputs:
    """Some users' liked rows, and the items by which those are numbered."""

    rows: Histories
    item_features: np.ndarray
    history_length: int
    device: torch.device
    senders: int | None = None  # later users only receive in the graph, and so affect nobody

    def arguments(
        self, names: Collection[str], user: np.ndarray, end: np.ndarray, item: np.ndarray
    ) -> dict[str, Tensor]:
        """One line for each user, whose history stops before row `end`."""
        of_lines = {
            "user": lambda: user,
            "user_features": lambda: self.rows.features[user],
            "history": lambda: self.history(user, end),
            "history_weight": lambda: self._of_history("strength", user, end),
            "history_rating": lambda: self._of_history("rating", user, end),
            "history_time": lambda: self._of_history("time", user, end),
            "item": lambda: item,
            "item_features": lambda: self.item_features[item],
            "edge_label_index": lambda: np.stack([user, item + len(self.rows)]),
        }
        return {
            name: self.tensor(of_lines[name]()) if name in of_lines else getattr(self, name)
            for name in names
        }

    def history(self, user: np.ndarray, end: np.ndarray) -> np.ndarray:
        """The latest item comes last. A short history starts with the number past all items."""
        return self._padded["item"][self._places(user, end)]

    def _of_history(self, column: str, user: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Times count from the history's own latest row, so they do not tell when the next came."""
        values = self._padded[column][places := self._places(user, end)]
        return (values - values[:, -1:]) / DAY * (places >= 0) if column == "time" else values

    def _places(self, user: np.ndarray, end: np.ndarray) -> np.ndarray:
        places = end[:, None] + np.arange(-self.history_length, 0)
        return np.where(places >= self.rows.starts[user, None], places, -1)

    @cached_property
    def _padded(self) -> dict[str, np.ndarray]:
        columns = {name: np.append(column_of(self.rows, name), 0) for name in _ABSENT}
        return columns | {"item": np.append(self.rows.item, self.rows.items)}

    @cached_property
    def edge_index(self) -> Tensor:
        """Both directions. The users' nodes come first, then the items'."""
        edges = np.stack([self.rows.user, self.rows.item + len(self.rows)])
        return self._of_edges(edges, edges[::-1])

    @cached_property
    def edge_weight(self) -> Tensor:
        """A quantity or an event's weight."""
        return self._of_edges(values := column_of(self.rows, "strength"), values)

    @cached_property
    def edge_rating(self) -> Tensor:
        """In the data's own scale."""
        return self._of_edges(values := column_of(self.rows, "rating"), values)

    @cached_property
    def edge_time(self) -> Tensor:
        """In days from its user's latest row: single precision cannot hold a date's seconds."""
        rows, time = self.rows, column_of(self.rows, "time")
        return self._of_edges(days := (time - time[rows.starts[rows.user + 1] - 1]) / DAY, days)

    def _of_edges(self, to_items: np.ndarray, to_users: np.ndarray) -> Tensor:
        sent = None if self.senders is None else self.rows.starts[self.senders]
        return self.tensor(np.concatenate([to_items[..., :sent], to_users], -1))

    @cached_property
    def x(self) -> Tensor:
        """Each side has its own columns: a constant, and its attributes."""
        sides = self.rows.features, self.item_features
        with_ones = (np.pad(side, ((0, 0), (1, 0)), constant_values=1) for side in sides)
        return self.tensor(block_diag(*with_ones))

    def tensor(self, array: np.ndarray) -> Tensor:
        """In the types that torch's layers take."""
        dtype = np.float32 if array.dtype.kind == "f" else np.int64
        return torch.from_numpy(np.array(array, dtype, order="C")).to(self.device)
