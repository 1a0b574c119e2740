"""Generated data with something to learn: tastes, attributes, popularity and drift."""

from __future__ import annotations

import numpy as np
import pandas as pd

from fedrec_flwr.data.attributes.encoding import Attribute, encode
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.interactions import Interactions
from fedrec_flwr.data.public import Catalogue, Public, Schema, lowest_like
from fedrec_flwr.data.report import Report
from fedrec_flwr.errors import FedrecError

_GENRES = np.array(
    ["Action", "Animation", "Comedy", "Crime", "Drama", "Horror", "Musical", "Romance"]
)
_OCCUPATIONS = np.array(["artist", "doctor", "engineer", "student", "teacher", "writer"])
_ADJECTIVES = np.array(
    [
        "Amber",
        "Broken",
        "Distant",
        "Golden",
        "Hidden",
        "Last",
        "Quiet",
        "Restless",
        "Silver",
        "Wild",
    ]
)
_NOUNS = np.array(
    [
        "Bridge",
        "Garden",
        "Harbour",
        "Island",
        "Letter",
        "Mirror",
        "Orbit",
        "River",
        "Station",
        "Winter",
    ]
)
_USER_ATTRIBUTES = (
    Attribute(name="age", kind="number", edges=(25, 35, 45, 55)),
    Attribute(name="gender", kind="category", values=("F", "M")),
    Attribute(name="occupation", kind="category", values=tuple(_OCCUPATIONS.tolist())),
)
_ITEM_ATTRIBUTES = (
    Attribute(name="genres", kind="tags", values=tuple(_GENRES.tolist())),
    Attribute(name="year", kind="number", edges=tuple(range(1975, 2020, 5))),
)
_STARS = (1.0, 5.0)
_START, _SPAN = 1.6e9, 6e7  # epoch seconds


def generate(users: int = 600, items: int = 400, rows: int = 25_000, seed: int = 0) -> Dataset:
    """A data set of exactly `rows` interactions.

    Items lie on a ring, on which genre and year change slowly. Each user picks near a place that
    their attributes set and that moves on with time, and now and then picks what is popular.
    """
    if min(users, items) < 1 or not users <= rows <= users * items // 2:
        raise FedrecError("Generated data needs between users and users x items / 2 rows.")
    rng = np.random.default_rng(seed)
    appeal = np.clip(rng.normal(size=items), -2.5, 2.5)
    # A popular item fills more of the ring's slots, so one look-up draws by taste and popularity.
    ring = rng.permutation(items)
    slots = np.repeat(ring, np.ceil(8 * np.exp(appeal[ring])).astype(int))
    item_place = np.bincount(slots, np.arange(len(slots))) / np.bincount(slots) / len(slots)
    user_table, home = _users(rng, users)
    speed = rng.normal(0.2, 0.05, users)
    user, item, moment = _picks(rng, rows, home, speed, slots)

    closeness = np.cos(2 * np.pi * (item_place[item] - home[user] - speed[user] / 2))
    item_bias = 0.25 * appeal + rng.normal(0, 0.4, items)
    rating = 2.7 + rng.normal(0, 0.4, users)[user] + item_bias[item] + 0.9 * closeness
    rating = np.clip(np.rint(rating + rng.normal(0, 0.5, rows)), 1, 5).astype(np.float32)
    joined = rng.random(users)[user]
    time = np.rint(_START + _SPAN * (joined + moment) / 2)
    return Dataset(
        name="demo (generated data)",
        public=Public(_catalogue(rng, item_place), Schema(_USER_ATTRIBUTES, _STARS)),
        user_ids=_ids(users),
        user_table=user_table,
        user_features=encode(_USER_ATTRIBUTES, user_table),
        interactions=Interactions(user.astype(np.int32), item.astype(np.int32), rating, time),
        report=Report(readings=[f"generated with seed {seed}; no real people or films"]),
        min_rating=lowest_like(_STARS),
    )


def _ids(count: int) -> np.ndarray:
    return np.array(sorted(map(str, range(1, count + 1))), object)


def _users(rng: np.random.Generator, count: int) -> tuple[pd.DataFrame, np.ndarray]:
    age = rng.integers(16, 66, count)
    gender = rng.integers(2, size=count)
    occupation = rng.integers(len(_OCCUPATIONS), size=count)
    home = (age - 16) / 140 + gender / 2 + occupation / 40 + rng.normal(0, 0.06, count)
    columns = {
        "age": age.astype(str),
        "gender": np.array(["F", "M"])[gender],
        "occupation": _OCCUPATIONS[occupation],
    }
    return pd.DataFrame(columns), home


def _catalogue(rng: np.random.Generator, place: np.ndarray) -> Catalogue:
    count = len(place)
    first, second = (
        _GENRES[((place + rng.normal(0, blur, count)) % 1 * len(_GENRES)).astype(int)]
        for blur in (0.02, 0.12)
    )
    year = np.rint(1995 + 20 * np.sin(4 * np.pi * place) + rng.normal(0, 3, count)).astype(int)
    words = zip(rng.choice(_ADJECTIVES, count), rng.choice(_NOUNS, count), year, strict=True)
    titles = np.array([f"The {adjective} {noun} ({y})" for adjective, noun, y in words], object)
    table = pd.DataFrame({"genres": pd.Series(first) + "|" + pd.Series(second), "year": year})
    return Catalogue(_ids(count), titles, _ITEM_ATTRIBUTES, encode(_ITEM_ATTRIBUTES, table))


def _picks(
    rng: np.random.Generator,
    rows: int,
    home: np.ndarray,
    speed: np.ndarray,
    slots: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Distinct pairs in order, each with its moment (0 to 1) in the user's history."""
    users, items = len(home), int(slots.max()) + 1
    activity = np.exp(np.clip(rng.normal(0, 0.6, users), -1.2, 1.2))
    pairs, moments, stray = np.zeros(0, np.int64), np.zeros(0), 0.12
    while (wanted := rows - len(pairs)) > 0:
        draws = rng.multinomial(wanted * 3 // 2 + users, activity / activity.sum())
        user = np.repeat(np.arange(users), draws + 1)
        moment = rng.random(len(user))
        place = home[user] + speed[user] * moment + rng.laplace(0, 0.045, len(user))
        place = np.where(rng.random(len(user)) < stray, rng.random(len(user)), place % 1)
        drawn = user * items + slots[(place * len(slots)).astype(int) % len(slots)]
        pairs, first = np.unique(np.concatenate([pairs, drawn]), return_index=True)
        moments = np.concatenate([moments, moment])[first]
        stray = min(1.0, 2 * stray)  # dense data exhausts a user's neighbourhood
    luck = rng.random(len(pairs))
    luck[np.flatnonzero(np.diff(pairs // items, prepend=-1))] = -1  # everyone keeps a row
    kept = np.sort(np.argpartition(luck, rows - 1)[:rows])
    return pairs[kept] // items, pairs[kept] % items, moments[kept]
