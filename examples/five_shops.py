"""Write five made-up shops' exports, for docs/consortium.md: python five_shops.py NEW_FOLDER.

Each has its own file form, its own way to type titles, and codes and customer numbers that collide
with the others'.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fedrec_flwr.data.reading.writing import interactions_frame
from fedrec_flwr.data.sources.demo import generate

NAMES = ("east", "west", "north", "south", "harbour")  # in the order of their clients
ITEMS_FILES = {
    "east": "east/products.csv",
    "west": "west/catalogue.csv",
    "north": "north/items.csv",
    "south": "south/stock.xlsx",
    "harbour": "harbour/products.jsonl",
}
_FIRST = "Amber Broken Crimson Distant Electric Frozen Golden Hidden Jealous Lonely"
_SECOND = "River Garden Captain Window Letter Island Mirror Orchard Engine Harvest Tower Violin"


@dataclass
class Shop:
    """What an export holds."""

    title_of: dict[str, str]  # by code, of what it sells, as the generator spelled it
    rows: pd.DataFrame  # user, code, rating, time


def write_shops(folder: Path, users: int = 200, rows: int = 7000) -> dict[str, Shop]:
    """Gives what each shop has, by name."""
    data, random = generate(users, 120, rows, seed=3), np.random.default_rng(0)
    frame = interactions_frame(data, data.interactions)
    titles = [f"The {first} {second}" for first in _FIRST.split() for second in _SECOND.split()]
    title_of = dict(zip(data.public.catalogue.ids, titles, strict=True))
    shop_of = dict(zip(data.user_ids, random.integers(5, size=users), strict=True))
    shops = {}
    for number, name in enumerate(NAMES):
        sold = [item for item in title_of if random.random() < 0.6]
        code_of = dict(zip(sold, map(str, 100 + random.permutation(len(sold))), strict=True))
        own = frame[(frame["user"].map(shop_of) == number) & frame["item"].isin(sold)]
        sales = pd.DataFrame(
            {
                "user": (own["user"].factorize()[0] + 1).astype(str),
                "code": own["item"].map(code_of),
                "rating": own["rating"].astype(int),
                "time": pd.to_datetime(own["timestamp"], unit="s"),
            }
        )
        shops[name] = Shop({code: title_of[item] for item, code in code_of.items()}, sales)
        (folder / name).mkdir(parents=True)
        _export(folder / name, pd.Series(shops[name].title_of), sales)
    return shops


def _export(folder: Path, titles: pd.Series, sales: pd.DataFrame) -> None:
    def items(code: str, title: str, typed: pd.Series = titles) -> pd.DataFrame:
        return pd.DataFrame({code: titles.index, title: typed.to_numpy()})

    def rows(*names: str) -> pd.DataFrame:
        return sales.set_axis(names, axis=1).drop(columns="", errors="ignore")

    if folder.name == "east":
        items("sku", "name").to_csv(folder / "products.csv", index=False)
        lines = rows("Customer ID", "SKU", "", "Order date").assign(Quantity=2)
        pd.concat([lines, lines[:20]]).to_csv(folder / "orders.csv", index=False)
    elif folder.name == "west":
        form = {"sep": ";", "encoding": "utf-16", "index": False, "date_format": "%d.%m.%Y %H:%M"}
        items("Art.-Nr.", "Title", titles.str.upper()).to_csv(folder / "catalogue.csv", **form)
        rows("Customer", "Art.-Nr.", "Stars", "Date").to_csv(folder / "sales.csv", **form)
    elif folder.name == "north":
        items("item", "title", titles.str[4:] + ", The").to_csv(folder / "items.csv", index=False)
        points = rows("user_id", "item_id", "score", "created_at")
        points.assign(score=2 * points["score"]).to_parquet(folder / "reviews.parquet")
    elif folder.name == "south":
        items("Code", "Title").to_excel(folder / "stock.xlsx", index=False)
        rows("Member", "Code", "Rating", "When").to_excel(folder / "loans.xlsx", index=False)
    else:
        form = {"orient": "records", "lines": True, "date_format": "iso"}
        items("id", "title", titles.str.lower()).to_json(folder / "products.jsonl", **form)
        rows("visitor_id", "product_id", "", "ts").to_json(folder / "events.jsonl", **form)


if __name__ == "__main__":
    write_shops(Path(sys.argv[1]))
