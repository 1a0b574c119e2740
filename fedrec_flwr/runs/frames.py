"""Lists as pandas frames, with notes on what a request left out."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fedrec_flwr.data.text import listed, quoted
from fedrec_flwr.runs.list_maker import NEW_USER
from fedrec_flwr.runs.listing import Listing
from fedrec_flwr.runs.lists import Lists
from fedrec_flwr.runs.request import ListRequest, Repeats


def frame_of(
    listing: Listing, names: tuple[str, str], owners: np.ndarray, lists: Lists, marked: bool = False
) -> pd.DataFrame:
    """`names` are those of the owners' column and the items'. `marked` adds `repeat`."""
    line, place = np.nonzero(lists.scores > -np.inf)
    items, item = np.unique(lists.items[line, place], return_inverse=True)
    columns = {
        names[0]: pd.array(owners, "str").take(line),
        "rank": place + 1,
        names[1]: pd.array(listing.ids[items], "str").take(item),
        "score": lists.scores[line, place],
    }
    if listing.titles is not None:
        columns["title"] = pd.array(listing.titles[items], "str").take(item)
    if lists.because.shape[2]:
        rows = lists.because[line, place].tolist()
        because = [[listing.ids[one] for one in row if one >= 0] for row in rows]
        columns["because"] = pd.Series(because, dtype=object)
    if marked:
        columns["repeat"] = lists.repeat[line, place]
    return pd.DataFrame(columns, copy=False)


def basket_frames(
    listing: Listing, request: ListRequest, baskets: Mapping[str, list[str]], most_rows: int
) -> Iterator[pd.DataFrame]:
    """Each basket gets the list of a new user who has `liked` its items."""
    common = replace(listing.query(request), repeats=Repeats.NEVER)
    names, ignored = np.array(list(baskets), object), dict.fromkeys(common.ignored)
    for start in range(0, len(names), step := max(most_rows // common.k, 1)):
        own = names[start : start + step]
        queries = [replace(common, liked=listing.rows_of(baskets[name], ignored)) for name in own]
        lists = listing.list_maker.lists(np.full(len(own), NEW_USER), queries)
        frame = frame_of(listing, ("user", "item"), own, lists)
        frame.attrs = {"run": listing.list_maker.name, "ignored": list(ignored)}
        yield frame


def describe_notes(notes: Mapping[Any, Any]) -> list[str]:
    """A frame's `attrs` in words."""
    wording = {
        "ignored": "Left out, since the run's catalogue has no such item",
        "new_users": "Given a new user's list, since the data has no such user",
    }
    return [
        f"{words}: {listed(map(quoted, notes[key]), 5)}. Ids are compared as text."
        for key, words in wording.items()
        if notes.get(key)
    ]


def noted(frame: pd.DataFrame, notes: Mapping[Any, Any]) -> pd.DataFrame:
    """With these `attrs`, and a warning to whoever called the `Recommender`."""
    frame.attrs = dict(notes)
    for note in describe_notes(notes):
        warnings.warn(note, stacklevel=3)
    return frame
