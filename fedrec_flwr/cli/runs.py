"""The commands that make a run and use it."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from fedrec_flwr.cli.output import Format, print_frame
from fedrec_flwr.cli.settings import with_settings
from fedrec_flwr.config import parse
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.progress import ProgressBar

Run = Annotated[Path, typer.Argument(help="A run folder.", show_default=False)]
Data = Annotated[str | None, typer.Option(help="The users' rows, if not where the run found them.")]
NewItems = Annotated[Path | None, typer.Option(help="An items file to add to the catalogue.")]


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
        list[str] | None, typer.Option(help="An item that a new user liked; oldest first.")
    ] = None,
    attribute: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="An attribute of a new user.")
    ] = None,
    k: Annotated[int, typer.Option("--k", "-k", min=1, help="The length of each list.")] = 20,
    candidates: Annotated[
        Path | None, typer.Option(help="Rank only the items in this file's item column.")
    ] = None,
    new_items: NewItems = None,
    data: Data = None,
    shared_only: Annotated[
        bool, typer.Option("--shared-only", help="Leave out what a client fitted on its own.")
    ] = False,
    form: Annotated[Format, typer.Option("--format", help="How to print.")] = Format.TABLE,
) -> None:
    """Recommend items to known users, or to a new one."""
    from fedrec_flwr.runs.recommender import Recommender

    if bool(user) + everyone + bool(liked or attribute) != 1:
        raise FedrecError("Give one of: --user ID, --all, or a new user's --liked and --attribute.")
    recommender = Recommender(run, data)
    if new_items:
        recommender.add_items(new_items)
    lists = recommender.recommend(
        user or None,
        k,
        liked=liked or None,
        attributes=_attributes(attribute) if attribute else None,
        candidates=candidates,
        shared_only=shared_only,
    )
    if lists.empty:
        typer.echo("Nothing to recommend: every item that could be is already known.", err=True)
    print_frame(lists, form)


def _attributes(pairs: list[str]) -> dict[str, str]:
    attributes = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals or name in attributes:
            raise FedrecError(f"--attribute {pair!r}: write NAME=VALUE, once for each name.")
        attributes[name] = value
    return attributes


def predict(
    run: Run,
    pairs: Annotated[Path, typer.Argument(help="A file with a user and an item column.")],
    new_items: NewItems = None,
    data: Data = None,
) -> None:
    """Predict ratings, as CSV."""
    from fedrec_flwr.runs.recommender import Recommender

    recommender = Recommender(run, data)
    if new_items:
        recommender.add_items(new_items)
    print_frame(recommender.predict(pairs), Format.CSV)


def report(run: Run) -> None:
    """Write a run's report.html again, and print its result."""
    from fedrec_flwr.reports.run import write_report
    from fedrec_flwr.runs.folder import RunFolder
    from fedrec_flwr.runs.text import describe_run

    folder = RunFolder(run.absolute())
    summary = folder.read_finished()
    write_report(folder)
    print(describe_run(summary, folder.path))
