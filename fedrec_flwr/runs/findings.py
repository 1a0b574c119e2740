"""What training found about the form of its rows. It comes from them, so it is kept in private."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.report import Findings
from fedrec_flwr.runs.private import PrivateFolder
from fedrec_flwr.storage import read_object, write_json


def keep_findings(private: PrivateFolder, dataset: Dataset, site: str | None = None) -> None:
    """Of the data as a whole, of one simulated `site`, or of each site that it pools."""
    for one in dataset.sites:
        write_json(_file(private, one.name), asdict(one.report.found), private=True)
    if not dataset.sites:
        write_json(_file(private, site), asdict(dataset.report.found), private=True)


def read_findings(private: PrivateFolder, site: str | None) -> Findings:
    """Empty for a run that kept none."""
    if not (file := _file(private, site)).exists():
        return Findings()
    stored = read_object(file, *vars(Findings()))
    ends = stored.pop("rating_range")
    return Findings(**stored, rating_range=(ends[0], ends[1]) if ends else None)


def _file(private: PrivateFolder, site: str | None) -> Path:
    return private.path / (f"reading-{site}.json" if site else "reading.json")
