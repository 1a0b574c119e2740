"""What a run remembers of the rows that it was trained on. It lies in the private folder."""

from __future__ import annotations

import os

from fedrec_flwr.data.export import Export, Exports
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.storage import read_object, write_json

_FILE = "exports.json"


def keep_exports(folder: RunFolder, run: str, exports: Exports) -> None:
    """Nothing, for a server that has no rows."""
    if exports:
        stored = {site: vars(export) for site, export in exports.items()}
        write_json(folder.private.path / _FILE, {"run": run, "exports": stored}, private=True)


def read_exports(folder: RunFolder, run: str) -> Exports:
    """Empty for a run of 0.2.0, and without the private folder."""
    if not os.access(file := folder.private.path / _FILE, os.R_OK):
        return {}
    stored = read_object(file, "run", "exports")
    exports = stored["exports"] if stored["run"] == run else {}
    return {site: Export(**fields) for site, fields in exports.items()}
