"""Before a site releases anything, it checks its export against the last one that it used."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path

from fedrec_flwr.data.export import Export
from fedrec_flwr.errors import Refusal
from fedrec_flwr.storage import read_object, write_json


@dataclass(frozen=True)
class ExportCheck:
    """`state` is the node's folder."""

    state: Path
    export: Export

    @property
    def _file(self) -> Path:
        return self.state / "last-export.json"

    def passes(self, under_budget: bool) -> bool:
        """Under a budget no row may decide whether a site takes part, so it does not refuse."""
        if not self._file.exists():
            return True
        if not (loss := self.export.loss_since(Export(**read_object(self._file, "pairs")))):
            return True
        logging.getLogger("flwr.fedrec").error(
            "The export looks broken: %s. If that is intended, delete %s.", loss, self._file
        )
        if under_budget:
            return False
        raise Refusal("its export has lost much of the last one's rows; its log says more")

    def accept(self) -> None:
        """The next export is checked against this one."""
        write_json(self._file, vars(self.export), private=True)
