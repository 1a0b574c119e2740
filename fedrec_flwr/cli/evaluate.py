"""The command that tests a saved run on later rows."""

from __future__ import annotations

import json
from typing import Annotated, Any

import typer

from fedrec_flwr.cli.output import Format, print_prose
from fedrec_flwr.cli.runs import Form, NewItems, Run, Site, opened
from fedrec_flwr.cli.settings import with_settings
from fedrec_flwr.config.read_options import LATER_READING


@with_settings(only=LATER_READING)
def evaluate(
    run: Run,
    data: Annotated[str, typer.Option(help="The later rows: a file or a folder.")],
    settings: dict[str, Any],
    history: Annotated[
        str | None, typer.Option(help="The users' earlier rows, if not where the run found them.")
    ] = None,
    site: Site = None,
    new_items: NewItems = None,
    form: Form = Format.TABLE,
) -> None:
    """Test a saved run against the rows that came after it, beside the baselines."""
    from fedrec_flwr.cli.results import print_metrics
    from fedrec_flwr.runs.later_text import describe_evaluation

    recommender = opened(run, history, site, new_items)
    result = recommender.evaluate(data, **settings)
    if form == Format.JSON:
        print(json.dumps(result))
    else:
        model, baselines = recommender.config.model, result["baselines"].items()
        rankings = {name + " baseline" * (name == model): theirs for name, theirs in baselines}
        print_metrics({model: result["metrics"]} | rankings, form)
    print_prose(describe_evaluation(result, recommender.summary), form)
