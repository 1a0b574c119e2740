"""Writing a data set as a data folder, or as one public folder and one folder a site."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from fedrec_flwr.data.attributes.encoding import decode
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.interactions import Interactions
from fedrec_flwr.data.public import Catalogue, Public, lowest_like
from fedrec_flwr.data.reading.names import EXACT_ORDER, EXACT_SECONDS, EXACT_STRENGTH
from fedrec_flwr.data.schema_file import declaration_text
from fedrec_flwr.data.text import escape_formula
from fedrec_flwr.errors import FedrecError


def interactions_frame(dataset: Dataset, rows: Interactions) -> pd.DataFrame:
    """Some of a data set's interactions, under the users' own ids."""
    columns = {"user": dataset.user_ids[rows.user], "item": dataset.public.catalogue.ids[rows.item]}
    if rows.rating is not None:
        # Under a budget only the name can say that ratings are yes or no.
        yes_or_no = dataset.min_rating == lowest_like((0, 1))
        columns["liked" if yes_or_no else "rating"] = rows.rating
    if rows.time is not None:
        # Small numbers could be read back as days or dates, unless the name gives their unit.
        name = "timestamp" if (rows.time >= 1e8).all() else EXACT_SECONDS
        columns[name] = rows.time if (rows.time % 1).any() else rows.time.astype(np.int64)
    if rows.strength is not None:
        columns[EXACT_STRENGTH] = rows.strength
    if rows.owned is not None:
        columns["owned"] = rows.owned.astype(np.int8)
    if rows.order is not None:
        orders, codes = np.unique(rows.order, return_inverse=True)
        texts = [f"h{order:016x}" if order else "" for order in orders.tolist()]
        columns[EXACT_ORDER] = np.array(texts, object)[codes]
    return pd.DataFrame(columns)


def _with_guests(dataset: Dataset, rows: pd.DataFrame) -> pd.DataFrame:
    if dataset.guests is None:
        return rows
    theirs = interactions_frame(dataset, dataset.guests).assign(user="")
    return pd.concat([rows, theirs.set_axis(rows.columns, axis=1)], ignore_index=True)


def users_frame(dataset: Dataset) -> pd.DataFrame:
    """Every user's id and own columns."""
    frame = dataset.user_table.drop(columns="user", errors="ignore")
    frame.insert(0, "user", dataset.user_ids)
    return frame


def items_frame(catalogue: Catalogue) -> pd.DataFrame:
    """The catalogue as the model sees it: a number appears as the label of its bin."""
    columns = {"item": catalogue.ids.tolist()}
    for name, texts in (("title", catalogue.titles), ("description", catalogue.descriptions)):
        if texts is not None:
            columns[name] = [escape_formula(text) for text in texts]
    return pd.DataFrame(columns | decode(catalogue.attributes, catalogue.features))


def write_dataset(dataset: Dataset, folder: str | os.PathLike[str]) -> None:
    """Write a data folder that loads back to the same fingerprint."""
    with _new_folder(Path(folder)) as path:
        _write_public(dataset.public, path)
        rows = _with_guests(dataset, interactions_frame(dataset, dataset.interactions))
        _write_private(users_frame(dataset), rows, path)


def write_sites(dataset: Dataset, client_of_user: np.ndarray, out: str | os.PathLike[str]) -> None:
    """Write `public/` for the server, and `site-0/`, `site-1/`, ... for the nodes."""
    users, rows = users_frame(dataset), interactions_frame(dataset, dataset.interactions)
    rows_of = dict(iter(rows.groupby(client_of_user[dataset.interactions.user])))
    sites = range(int(client_of_user.max()) + 1)
    if idle := [site for site in sites if site not in rows_of]:
        raise FedrecError(f"site-{idle[0]} would have no interactions. Use fewer clients.")
    rows_of[0] = _with_guests(dataset, rows_of[0])  # as in a simulation
    with _new_folder(Path(out)) as path:
        _write_public(dataset.public, path / "public")
        for site in sites:
            _write_private(users[client_of_user == site], rows_of[site], path / f"site-{site}")


@contextmanager
def _new_folder(folder: Path) -> Iterator[Path]:
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise FedrecError(f"{folder} is not an empty folder. Nothing is overwritten.")
        yield folder
    except OSError as error:
        raise FedrecError(f"{folder}: cannot be written ({error.strerror}).") from error


def _write_csv(frame: pd.DataFrame, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(path, index=False, lineterminator="\n", encoding="utf-8")


def _write_public(public: Public, folder: Path) -> None:
    _write_csv(items_frame(public.catalogue), folder / "items.csv")
    (folder / "schema.toml").write_text(declaration_text(public), encoding="utf-8")


def _write_private(users: pd.DataFrame, rows: pd.DataFrame, folder: Path) -> None:
    _write_csv(users, folder / "users.csv")
    _write_csv(rows, folder / "interactions.csv")
