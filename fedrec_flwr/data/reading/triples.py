"""A public knowledge graph: triples of head, relation and tail, and which entity each item is."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.data.reading.files import read_table
from fedrec_flwr.data.report import Report
from fedrec_flwr.data.text import listed, printable
from fedrec_flwr.errors import FedrecError

_TRIPLE = {
    "head": "h|head|subject|source",
    "relation": "r|rel|relation|predicate",
    "tail": "t|tail|object|target",
}
_LINK = {"item": "item", "entity": "entity"}


@dataclass(frozen=True)
class KnowledgeGraph:
    """The first entities are the catalogue's items."""

    triples: np.ndarray  # triples x (head, relation, tail), without repeats
    entities: int

    @classmethod
    def of_attributes(cls, catalogue: Catalogue) -> KnowledgeGraph:
        """An attribute is a relation, and each of its values an entity."""
        sizes = [len(attribute.labels) for attribute in catalogue.attributes]
        item, value = np.nonzero(catalogue.features)
        relation = np.repeat(np.arange(len(sizes)), sizes)[value]
        triples = np.column_stack([item, relation, len(catalogue) + value])
        return cls(triples, len(catalogue) + sum(sizes))

    @classmethod
    def read(cls, graph: Path, links: Path | None, catalogue: Catalogue) -> KnowledgeGraph:
        """Without `links` or a `.link` beside the graph, an item is the entity with its id."""
        if links is None and graph.name and graph.with_suffix(".link").is_file():
            links = graph.with_suffix(".link")
        triples = _read_columns(graph, _TRIPLE)
        pairs = pd.DataFrame({"item": catalogue.ids, "entity": catalogue.ids})
        pairs = _read_columns(links, _LINK) if links else pairs
        pairs = pairs.assign(item=catalogue.rows_of(pairs["item"])).query("item >= 0")
        names = pd.Index(pd.unique(triples[["head", "tail"]].to_numpy().ravel()))
        others = names.difference(pairs["entity"])
        if len(others) == len(names):
            fix = f"Check {printable(links.name)}" if links else "Give links in model-options"
            raise FedrecError(
                f"{printable(str(graph))}: none of its entities ({listed(names[:3])}, ...) is an "
                f"item of the data. {fix}: a file of item and entity."
            )
        numbers = len(catalogue) + np.arange(len(others))
        nodes = pd.concat([pairs, pd.DataFrame({"item": numbers, "entity": others})])
        triples["relation"] = pd.factorize(triples["relation"], sort=True)[0]
        for end in ("head", "tail"):  # several items may be one entity
            triples = triples.merge(nodes.set_axis([f"{end}-node", end], axis=1), on=end)
        found = triples[["head-node", "relation", "tail-node"]].to_numpy(np.int64)
        return cls(np.unique(found, axis=0), len(catalogue) + len(others))


def find_graph(folder: Path) -> Path | None:
    """RecBole's `.kg` in a data folder."""
    files = sorted(folder.glob("[!.]*.kg"))
    if len(files) > 1:
        raise FedrecError(
            f"{printable(str(folder))}: several files may hold the graph: "
            f"{listed(file.name for file in files)}. Name one as graph in model-options."
        )
    return next(iter(files), None)


def _read_columns(file: Path, names: dict[str, str]) -> pd.DataFrame:
    """By their names in a header, or else in this order."""
    table = read_table(file, ReadOptions(header="none", layout="pairs"), Report())
    named = [_place(table.header or table.row(0), pattern) for pattern in names.values()]
    places = [place for place in named if place is not None]
    if len(places) < len(names):
        places = list(range(len(table.columns)))
    elif not table.header:
        table = table.without(np.arange(len(table)) == 0, "the header", Report())
    if len(places) != len(names):
        raise table.error(
            f"it has {len(places)} columns. Expected are {', '.join(names)}, in this order or "
            "under these names."
        )
    frame = pd.DataFrame(
        {n: table.columns[at].to_pandas() for n, at in zip(names, places, strict=True)}
    )
    if len(empty := np.argwhere((frame == "").to_numpy())):
        row, column = empty[0]
        raise FedrecError(f"{table.place(row)}: the {frame.columns[column]} is missing.")
    if not len(frame):
        raise table.error("there are no rows of data.")
    return frame


def _place(cells: list[str], pattern: str) -> int | None:
    fits = (re.fullmatch(rf"({pattern})([ _-]?id)?(:token)?", cell, re.I) for cell in cells)
    return next((place for place, fit in enumerate(fits) if fit), None)
