"""How right `fedrec catalogue` is on MovieLens's films, and how its time and memory grow.

python benchmarks/catalogue.py [--data ml-1m] [--sizes 10000 100000]
"""

from __future__ import annotations

import argparse
import itertools
import os
import random
import re
import tempfile
import unicodedata
from collections import defaultdict
from pathlib import Path

import pandas as pd
from measure import Measured, fedrec

from fedrec_flwr.data.reading.loading import load_dataset

Film = tuple[str, str, str]  # title, year, genres
SHARE = 0.6  # of all films, at each member


def article_first(title: str) -> str:
    return re.sub(r"^([^(]*), (The|A|An|La|Le|Les|Il|El|Der|Das)( \(|$)", r"\2 \1\3", title)


def plain(title: str) -> str:
    return unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode()


def slip(title: str, luck: random.Random) -> str:
    """One title in a hundred loses a letter."""
    at = luck.randrange(len(title))
    return title[:at] + title[at + 1 :] if luck.random() < 0.01 and len(title) > 1 else title


# Each member's way of typing a film.
STYLES = {
    "north": lambda t, y, g, luck: {"title": f"{t} ({y})", "genres": g},
    "south": lambda t, y, g, luck: {"Name": plain(article_first(t)).upper(), "Year": y},
    "east": lambda t, y, g, luck: {"title": re.sub(r"[^\w\s]", "", f"{t} {y}").lower()},
    "west": lambda t, y, g, luck: {
        "Film Title": article_first(t).partition(" (")[0].replace("&", "and"),
        "Release Date": f"{y}-06-01",
        "Genre": g.replace("|", ", ").lower(),
    },
    "port": lambda t, y, g, luck: {"title": f"{slip(article_first(t), luck).title()} [{y}]"},
}


def movielens(name: str) -> list[Film]:
    titles = load_dataset(name).public.catalogue.titles
    found = (re.fullmatch(r"(.+?) ?\((\d{4})\)", title) for title in titles)
    return list(dict.fromkeys((film[1], film[2], "Drama|Comedy") for film in found if film))


def generated(count: int, luck: random.Random) -> list[Film]:
    """Titles of one to five words, whose frequencies fall as a language's do."""
    syllables = [a + b for a in "bdfgklmnprstvz" for b in "aeioué"]
    words = ["".join(luck.choices(syllables, k=luck.randint(2, 4))) for _ in range(30_000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(10, len(words) + 10)))
    films: dict[tuple[str, str], str] = {}
    while len(films) < count:
        title = " ".join(luck.choices(words, cum_weights=weights, k=luck.randint(1, 5))).title()
        key = title + luck.choice(["", "", "", ", The"]), str(luck.randint(1930, 2025))
        films.setdefault(key, "|".join(luck.sample(words[:20], 2)))
    return list({(t.removesuffix(", The"), y): (t, y, g) for (t, y), g in films.items()}.values())


def run(films: list[Film], luck: random.Random) -> tuple[Measured, float, str]:
    """The command's memory and CPU seconds, and its pairs of codes against the true ones."""
    with tempfile.TemporaryDirectory() as name:
        folder, film_of = Path(name), {}
        for member, style in STYLES.items():
            own = luck.sample(range(len(films)), round(SHARE * len(films)))
            rows = [{"sku": code} | style(*films[film], luck) for code, film in enumerate(own)]
            pd.DataFrame(rows).to_csv(folder / f"{member}.csv", index=False)
            film_of |= {(member, code): film for code, film in enumerate(own)}
        before = sum(os.times()[2:4])
        took = fedrec("catalogue", folder / "out", *(f"{m}={folder / m}.csv" for m in STYLES))
        seconds = sum(os.times()[2:4]) - before
        item_of = {
            (member, code): item
            for member in STYLES
            for code, item in pd.read_csv(folder / "out" / member / "codes.csv").to_numpy()
        }
        doubts = len(pd.read_csv(folder / "out/review.csv"))
    true, found = pairs(film_of), pairs(item_of)
    wrong = [(films[film_of[a]], films[film_of[b]]) for a, b in found - true]
    remakes = sum(a[0] == b[0] for a, b in wrong)
    right = len(true & found)
    cells = f"{len(found):,} | {right / len(found):.3%} | {right / len(true):.2%}"
    return took, seconds, f"{cells} | {remakes} | {doubts:,}"


def pairs(item_of: dict) -> set:
    groups = defaultdict(list)
    for listing, item in item_of.items():
        groups[item].append(listing)
    return {pair for group in groups.values() for pair in itertools.combinations(sorted(group), 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="ml-1m")
    parser.add_argument("--sizes", type=int, nargs="*", default=[10_000, 100_000])
    arguments, luck = parser.parse_args(), random.Random(0)
    cases = {arguments.data: movielens(arguments.data)}
    cases |= {f"{n:,} each": generated(round(n / SHARE), luck) for n in arguments.sizes}
    print("| items | pairs | right | covered | remakes joined | doubts | CPU s | peak GiB |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name, films in cases.items():
        took, seconds, quality = run(films, luck)
        print(f"| {name} | {quality} | {seconds:.1f} | {took.gib:.2f} |", flush=True)


if __name__ == "__main__":
    main()
