"""The budget as it travels: in a strategy's messages, and back in the replies that confirm it."""

from __future__ import annotations

from dataclasses import asdict, dataclass

from flwr.app import ConfigRecord, RecordDict

from fedrec_flwr.budget import Budget
from fedrec_flwr.config import parse
from fedrec_flwr.errors import Refusal

RECORD = "privacy-budget"  # its name in a message
# In the config that a fedrec run hands to `configure_train`: the run deals out the shares itself.
SHARE_KEY = "budget-share"


@dataclass(frozen=True)
class RoundBudget:
    """One round's share of a run's budget, and the norm that an update is clipped to."""

    budget: Budget
    share: float
    clip: float

    def to_record(self) -> ConfigRecord:
        """To be stored under `RECORD`."""
        return ConfigRecord(asdict(self.budget) | {"share": self.share, "clip": self.clip})

    @classmethod
    def of(cls, content: RecordDict) -> RoundBudget | None:
        """What a message holds, checked; `None` if it holds no budget."""
        if RECORD not in content.config_records:
            return None
        values = dict(content.config_records[RECORD])
        share = values.pop("share", None)
        config = parse(values)
        if not (config.budget and config.clip and isinstance(share, float) and 0 < share <= 1):
            raise Refusal("the budget in the message lacks epsilon, clip or a share of at most 1")
        return cls(config.budget, share, config.clip)
