"""The commands that make a run and use it."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedrec_flwr.cli.output import Format, print_frame, print_frames
from fedrec_flwr.cli.settings import with_settings
from fedrec_flwr.config import parse
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.runs.request import Repeats
from fedrec_flwr.system.progress import ProgressBar

if TYPE_CHECKING:
    import pandas as pd

    from fedrec_flwr.runs.recommender import Recommender

Run = Annotated[
    Path,
    typer.Argument(
        help="A run folder, or a folder of runs for its promoted one.", show_default=False
    ),
]
Data = Annotated[str | None, typer.Option(help="The users' rows, if not where the run found them.")]
Site = Annotated[
    str | None, typer.Option(help="Act as this site of partition=sites: its own users and codes.")
]
NewItems = Annotated[Path | None, typer.Option(help="An items file to add to the catalogue.")]
Length = Annotated[int, typer.Option("--k", "-k", min=1, help="The length of each list.")]
Candidates = Annotated[
    Path | None, typer.Option(help="Rank only the items in this file's item column.")
]
Exclude = Annotated[list[str] | None, typer.Option(help="An item to leave out; may be repeated.")]
Where = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=VALUE", help="Only items with this, or with 'price<20'; may be repeated."
    ),
]
Form = Annotated[Format, typer.Option("--format", help="How to print.")]


@with_settings()
def train(
    settings: dict[str, Any],
    runtime: Annotated[str, typer.Option(help="local (in this process) or ray.")] = "local",
) -> None:
    """Train a recommender across simulated clients."""
    config = parse(settings)
    with closing(ProgressBar()) as progress:
        from fedrec_flwr.runs.text import describe_run
        from fedrec_flwr.simulation.launch import launch

        folder, _ = launch(config, runtime, progress)
    print(describe_run(folder.read_summary(), folder.path))


def recommend(
    run: Run,
    user: Annotated[list[str] | None, typer.Option(help="A user's id; may be repeated.")] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Every user in the data.")] = False,
    liked: Annotated[
        list[str] | None,
        typer.Option(help="An item that a new user liked, or in a --user's basket; oldest first."),
    ] = None,
    attribute: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="An attribute of a new user.")
    ] = None,
    baskets: Annotated[
        Path | None, typer.Option(help="A file of basket and item: one list for each basket.")
    ] = None,
    k: Length = 20,
    candidates: Candidates = None,
    exclude: Exclude = None,
    where: Where = None,
    repeats: Annotated[
        Repeats | None,
        typer.Option(
            help="Whether to list what a user has had; by default as the run was trained."
        ),
    ] = None,
    reasons: Annotated[
        int, typer.Option(min=0, max=100, help="Name so many history items for each item.")
    ] = 0,
    new_items: NewItems = None,
    data: Data = None,
    site: Site = None,
    shared_only: Annotated[
        bool, typer.Option("--shared-only", help="Leave out what a client fitted on its own.")
    ] = False,
    form: Form = Format.TABLE,
) -> None:
    """Recommend items to known users, to a new one, or for baskets."""
    if everyone + bool(user or liked or attribute) + bool(baskets) != 1:
        raise FedrecError(
            "Give one of: --user ID, --all, --baskets FILE, or a new user's --liked and "
            "--attribute."
        )
    if baskets and repeats not in (None, Repeats.NEVER):
        raise FedrecError("--repeats needs users, and the baskets of --baskets have none.")
    attributes = _attributes(attribute)
    recommender = opened(run, data, site, new_items)
    if user:
        recommender.require_users(user)
    options: dict[str, Any] = {"candidates": candidates, "exclude": exclude, "reasons": reasons}
    options["where"] = _conditions(where)
    if baskets:
        parts = recommender.for_baskets_in_parts(baskets, k, **options)
    else:
        options |= {"liked": liked or None, "attributes": attributes or None, "repeats": repeats}
        parts = recommender.recommend_in_parts(user or None, k, shared_only=shared_only, **options)
    if everyone or baskets:  # an export is kept, and must say what made it
        parts = (part.assign(run=part.attrs["run"]) for part in parts)
    print_frames(_with_notes(parts, "every item that could be is already known or ruled out"), form)


def similar(
    run: Run,
    item: Annotated[list[str], typer.Option(help="An item's id; may be repeated.")],
    k: Length = 20,
    candidates: Candidates = None,
    exclude: Exclude = None,
    where: Where = None,
    new_items: NewItems = None,
    data: Data = None,
    site: Site = None,
    form: Form = Format.TABLE,
) -> None:
    """List the items that are most like the given ones."""
    recommender, filters = opened(run, data, site, new_items), _conditions(where)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # said below
        lists = recommender.similar(item, k, candidates=candidates, exclude=exclude, where=filters)
    print_frames(_with_notes([lists], "no item that could be has anything in common"), form)


def opened(run: Path, data: str | None, site: str | None, new_items: Path | None) -> Recommender:
    from fedrec_flwr.runs.recommender import Recommender

    recommender = Recommender(run, data)
    if site is not None:
        recommender = recommender.site(site)
    if new_items:
        recommender.add_items(new_items)
    return recommender


def _attributes(pairs: list[str] | None) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals or name in values:
            raise FedrecError(f"--attribute {pair!r}: write NAME=VALUE, once for each name.")
        values[name] = value
    return values


def _conditions(texts: list[str] | None) -> dict[str, dict[str, list[str]]]:
    where: dict[str, dict[str, list[str]]] = {}
    for text in texts or ():
        if not (found := re.fullmatch("(.+?)(<=|>=|!=|[<>=])(.*)", text, re.DOTALL)):
            raise FedrecError(f"--where {text!r}: write NAME=VALUE, or a range such as 'price<20'.")
        name, sign, value = (part.strip() for part in found.groups())
        where.setdefault(name, {}).setdefault(sign, []).append(value)
    return where


def _with_notes(parts: Iterable[pd.DataFrame], why_empty: str) -> Iterator[pd.DataFrame]:
    from fedrec_flwr.runs.frames import describe_notes

    empty = True
    for part in parts:
        empty &= part.empty
        yield part
    for note in describe_notes(part.attrs) + [f"Nothing to recommend: {why_empty}."] * empty:
        typer.echo(note, err=True)


def predict(
    run: Run,
    pairs: Annotated[Path, typer.Argument(help="A file with a user and an item column.")],
    new_items: NewItems = None,
    data: Data = None,
    site: Site = None,
) -> None:
    """Predict ratings, as CSV."""
    print_frame(opened(run, data, site, new_items).predict(pairs), Format.CSV)


def report(run: Run, form: Form = Format.TABLE) -> None:
    """Write a run's report.html again, and print its result."""
    from fedrec_flwr.reports.run import write_report
    from fedrec_flwr.runs.promotion import run_at
    from fedrec_flwr.runs.text import describe_run

    folder = run_at(run)
    summary = folder.read_finished()
    write_report(folder)
    if form == Format.TABLE:
        print(describe_run(summary, folder.path))
    else:
        from fedrec_flwr.cli.results import print_run

        print_run(summary, form)
