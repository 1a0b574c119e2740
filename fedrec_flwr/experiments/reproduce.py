"""`fedrec reproduce`: the papers' tables and figures, with the published figures beside ours."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fedrec_flwr.config import parse
from fedrec_flwr.data.partitioned import read_data
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.experiments.choices import OPEN_IN_A_REPRODUCTION
from fedrec_flwr.experiments.papers.ganesan import Ganesan
from fedrec_flwr.experiments.papers.paper import POPULARITY, Paper
from fedrec_flwr.experiments.papers.peng import Peng
from fedrec_flwr.experiments.publishing import Findings, failure_blocks, publish, seeds_text
from fedrec_flwr.experiments.study import Study, conduct, seeds_from
from fedrec_flwr.experiments.trials import experiment_config
from fedrec_flwr.reports.content import Fact, Page, Section
from fedrec_flwr.reports.wording import setting_text
from fedrec_flwr.system.progress import Progress

PAPERS: dict[str, type[Paper]] = {"peng": Peng, "ganesan": Ganesan}
_DEFAULTS = {"data": "ml-100k", "split": "random", "min-rating": "none"}
_NO_DEPARTURE = ("data", "seed", "device", "out")


def reproduce(
    settings: Mapping[str, Any],
    *,
    paper: str = "all",
    seeds: int = 1,
    progress: Progress | None = None,
) -> Findings:
    """`settings` may name the data, change the protocol or shorten training; the page says so."""
    if paper not in (*PAPERS, "all"):
        raise FedrecError(f"paper={paper!r}: choose {', '.join(PAPERS)} or all.")
    base = experiment_config(_DEFAULTS | dict(settings))
    for key in settings:
        if key.replace("-", "_") not in OPEN_IN_A_REPRODUCTION:
            raise FedrecError(
                f"{key}: the papers decide this setting. To vary it, use fedrec compare."
            )
    if base.split == "auto":
        base = base.changed(split=_DEFAULTS["split"])
    kinds = [kind for name, kind in PAPERS.items() if paper in (name, "all")]
    # Read once, as the runs under a budget need it.
    dataset = read_data(base.changed(epsilon=1) if Ganesan in kinds else base)
    papers = [kind(base, dataset) for kind in kinds]
    if not all(len(each.rows.hidden.liked.item) for each in papers):
        raise FedrecError(f"split={base.split} leaves no test rows, so there is nothing to show.")
    planned = {name: trial for each in papers for name, trial in each.plan().items()}
    out, progress = parse(settings).out, progress or Progress()
    study = conduct("reproduce", dataset, planned, seeds_from(base.seed, seeds), out, progress)
    for each in papers:
        each.results = {run: found for (of, run), found in study.results.items() if of == each.name}
    usual = experiment_config(_DEFAULTS).settings()
    departures = [
        f"{key}={setting_text(value)}"
        for key, value in base.settings().items()
        if value != usual[key] and key not in _NO_DEPARTURE
    ]
    return publish(study, _page(study, papers, departures))


def _page(study: Study[Any], papers: Sequence[Paper], departures: Sequence[str]) -> Page:
    facts = []
    for paper in papers:
        for run in (paper.model, POPULARITY):
            if ours := paper.ours(run, "ndcg@20"):
                published = f"published {paper.published['ndcg@20']:.4f} on {paper.published_on}"
                detail = published if run == paper.model else f"on {paper.model}'s test rows"
                facts.append(Fact(f"{run}, NDCG@20", f"{ours.mean:.4f}", detail))
    verdict = (
        "Each paper's tables, redone with the standard metrics. The papers leave parts of their "
        "protocols unstated, so their figures stand beside ours for reference, not as a target."
    )
    if departures:
        verdict += f" Changed from the papers' set-up: {', '.join(departures)}."
    sections = [Section("Failures", failure_blocks(study))]
    sections += [Section(p.title, [p.source, p.protocol(), *p.blocks()]) for p in papers]
    subtitle = f"{study.dataset.name} · {seeds_text(study)}"
    return Page("The papers, reproduced", subtitle, verdict, facts, sections)
