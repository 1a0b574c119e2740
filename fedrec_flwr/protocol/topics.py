"""Which sums may be opened over which clients. The server and each site decide alike."""

from __future__ import annotations

from fedrec_flwr.config import RunConfig
from fedrec_flwr.models.base import Question
from fedrec_flwr.privacy.log.batch import FIT_BATCH, TEST_BATCH
from fedrec_flwr.privacy.masks import FEWEST_CLIENTS
from fedrec_flwr.privacy.recovery import Circle
from fedrec_flwr.protocol.params import RoundParams
from fedrec_flwr.protocol.records import digest_of
from fedrec_flwr.protocol.request import Setting, Task
from fedrec_flwr.storage import Arrays, unprefixed


def topics_of(task: Task, question: Question, config: RunConfig) -> list[str]:
    """What an answer reveals. Its sums over two rosters would differ by single sites' totals.

    Unmasked, the server sees those anyway. Under a budget, each answer is noised and paid for.
    """
    asks = question.tables or question.expects.keys() - {"envelopes"}
    if not config.masked or config.budget or not asks:
        return []
    if task in (Task.CENSUS, Task.FINISH):
        return ["census" if task == Task.CENSUS else "test"]
    if task not in (Task.TRAIN, Task.VALIDATE):
        # A later batch has entries of its own, so it may lack a site that earlier sums had.
        numbers = [batch.number for batch in question.batches] or [FIT_BATCH]
        return sorted({f"batch{n}" if n >= TEST_BATCH else "sums" for n in numbers})
    topics = [f"round-{int(RoundParams.of(question).after_round)}"] if task == Task.TRAIN else []
    if "ranking" in question.expects:
        topics.append(validation_topic(unprefixed("weights", question.arrays)))
    return topics


def circle_of(task: Task, question: Question, setting: Setting, clients: int) -> Circle | None:
    """Of a sum that survives dropouts. The others are opened over their whole roster, or never."""
    config, circle = setting.config, Circle(clients, ring=setting.folder is not None)
    if not (config.masked and question.expects) or clients <= FEWEST_CLIENTS:
        return None
    if config.budget:  # under shared trust, a dropout would take its part of the noise along
        return circle if config.trust == "local" and question.share else None
    # The counts and pairs of one batch must be over the same sites, and so must validations.
    return circle if task in (Task.TRAIN, Task.FINISH) else None


def validation_topic(weights: Arrays) -> str:
    """The same weights give the same totals, in whichever round."""
    return f"validation-{digest_of(None, weights)[:32]}"
