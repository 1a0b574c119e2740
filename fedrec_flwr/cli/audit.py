"""The command that attacks a simulation."""

from __future__ import annotations

from contextlib import closing
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedrec_flwr.cli.output import Format, print_frame
from fedrec_flwr.cli.settings import with_settings
from fedrec_flwr.config import RunConfig, parse
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.system.offline import switch_off_reports
from fedrec_flwr.system.progress import ProgressBar

if TYPE_CHECKING:
    import pandas as pd


class Table(StrEnum):
    """What an audit measures."""

    MEMBERSHIP = "membership"
    NOISE = "noise"
    RECONSTRUCTION = "reconstruction"
    SERIES = "series"


@with_settings(without=("epsilon", "out", "resume", "continue_from", "split", "test_file"))
def audit(
    settings: dict[str, Any],
    epsilon: Annotated[
        list[str] | None,
        typer.Option(help="Budgets to attack, such as 1,3,8, or off.", show_default="1,3,8"),
    ] = None,
    table: Annotated[
        Table | None,
        typer.Option(
            help="Measure only this.", show_default="all but series; in csv and json, membership"
        ),
    ] = None,
    form: Annotated[Format, typer.Option("--format", help="How to print.")] = Format.TABLE,
) -> None:
    """Measure what runs give away: who was in the data, their histories, and rare pairs."""
    switch_off_reports()
    from fedrec_flwr.experiments.audit.bounds import CONFIDENCE

    config = parse(settings, {"split": "none", "split-date": None, "test-file": None})
    given = ",".join(epsilon or [str(config.epsilon or "1,3,8")]).split(",")
    budgets = [value for text in given if (value := config.changed(epsilon=text.strip()).epsilon)]
    if table == Table.NOISE and not budgets:
        raise FedrecError("--table noise measures the noise of a budget, so it needs an epsilon.")
    tables = [table or Table.MEMBERSHIP]
    if table is None and form == Format.TABLE:
        tables = [Table.MEMBERSHIP, *([Table.NOISE] if budgets else []), Table.RECONSTRUCTION]
    for one in tables:
        found = _measured(one, config, budgets)
        if one != tables[0]:
            typer.echo()
        print_frame(_with_blanks(found) if form == Format.TABLE else found, form)
    typer.echo(
        f"An AUC of 0.5 and a lift of 1 are guessing. The bounds hold with {CONFIDENCE:.0%} "
        "confidence. An attack that fails proves nothing: only epsilon bounds every attack.",
        err=True,
    )


def _measured(table: Table, config: RunConfig, budgets: list[float]) -> pd.DataFrame:
    from fedrec_flwr.data.partitioned import read_data
    from fedrec_flwr.experiments.audit.membership import membership
    from fedrec_flwr.experiments.audit.noise import noise_check
    from fedrec_flwr.experiments.audit.reconstruction import reconstruction
    from fedrec_flwr.experiments.audit.series import series

    with closing(ProgressBar()) as progress:
        if table in (Table.RECONSTRUCTION, Table.SERIES):
            attack = series if table == Table.SERIES else reconstruction
            return attack(config, read_data(config.changed(epsilon=None)), progress)
        # A budget reads only the declared attributes, and all protections get the same data.
        dataset = read_data(config.changed(epsilon=budgets[-1] if budgets else None))
        measure = membership if table == Table.MEMBERSHIP else noise_check
        return measure(config, dataset, budgets, progress)


def _with_blanks(found: pd.DataFrame) -> pd.DataFrame:
    """Not every figure applies to every row."""
    partial = found.columns[found.isna().any()]
    texts = {name: found[name].map("{:.4f}".format, na_action="ignore") for name in partial}
    return found.assign(**{name: text.astype(object).fillna("") for name, text in texts.items()})
