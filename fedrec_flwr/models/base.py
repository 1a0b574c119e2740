"""The contract between a model and the two apps.

The same class is built on the server and on every client. Everything shared is a dictionary of
arrays: what `prepare` finds through sums, and the weights that FedAvg trains. Methods keep no
state on the object, since the clients of a simulation share one and run at the same time.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Protocol

import numpy as np
from pydantic import BaseModel, ValidationError

from fedrec_flwr.config import RunConfig, explain
from fedrec_flwr.config.read_options import DASHED_KEYS
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Public
from fedrec_flwr.errors import FedrecError, Refusal
from fedrec_flwr.evaluation.totals import validation_totals
from fedrec_flwr.models.batches import LoggedSums
from fedrec_flwr.models.question import Question as Question
from fedrec_flwr.models.trends import WEEK
from fedrec_flwr.privacy.floor.entries import Entries, Opened
from fedrec_flwr.privacy.log.offer import Form
from fedrec_flwr.storage import Arrays


class Sums(Protocol):
    """How a model on the server reaches the clients."""

    logged: LoggedSums

    def ask(self, question: Question) -> Arrays:
        """The sum of all clients' answers."""

    def open(self, question: Question) -> dict[str, Opened]:
        """Of each table, the sums of the keys that `min-shared-users` users have."""

    def deviation(self, share: float) -> float:
        """The standard deviation of the noise that a question with this share would get."""


@dataclass(frozen=True)
class Census:
    """Floored totals over the training rows. A run under a budget has none."""

    users: int  # who have a row
    rows: int
    counts: np.ndarray  # how many users like each item, in `ClientData.fit`; 0 below the floor
    whole_counts: np.ndarray  # the same in `ClientData.whole`
    pairs: Sequence[int] = (0, 0)  # of liked rows within a history: in `fit`, and added by `whole`
    trend: np.ndarray | None = None  # windows x items: `counts` in each; see `trends`
    whole_trend: np.ndarray | None = None
    ends: Sequence[float | None] = (None, None)  # when the windows of those two end
    events: bool = False  # whether rows tell views from purchases
    # The log's batches that `counts` come from, and those that `whole_counts` add. Each range is
    # its first batch, its last, and the oldest whose waiting entries the last one may release.
    ranges: Sequence[Sequence[int]] = ()
    kept: np.ndarray | None = None  # 2 x items: of both counts, the share that was not returned
    windows: Sequence[float] = ()  # of the trend, in seconds; `counts` stand in for the others
    pace: float = WEEK  # the window that says best what sells next
    week_shares: Sequence[float] = (0.0, 0.0)  # see `trends.week_share`; for both trends
    first_recent: int | None = None  # of the batches that hold the latest rows, if there are dates
    orders: bool = False  # whether some client's rows say which order they are in


@dataclass(frozen=True)
class Round:
    """One client's part in one FedAvg round."""

    number: int  # from 1
    fixed: Arrays  # from `prepare`
    weights: Arrays  # the server's; shared with other clients, so never changed in place
    private: Arrays  # what this client kept from its last round; empty at first
    data: ClientData
    instructions: Mapping[str, Any]  # the strategy's config, such as `proximal-mu`
    # SCAFFOLD's: from a shared array's name and its gradient in one step, the gradient to follow.
    correct: Callable[[str, np.ndarray], np.ndarray] | None = None


@dataclass(frozen=True)
class Trained:
    """The result of local training. `private` never leaves the client."""

    weights: Arrays
    loss: float
    private: Arrays = field(default_factory=dict)


# From each user's k items: k x liked rows, how far each score would fall without each row.
Explain = Callable[[np.ndarray], np.ndarray]


class Scorer(ABC):
    """A model's shared arrays, made ready to score any client's users."""

    @abstractmethod
    def scores(self, users: Histories, private: Arrays) -> np.ndarray:
        """A new users x catalogue array; higher is better. Users may be new, or have no rows."""

    @property
    def leading_items(self) -> np.ndarray | None:
        """The items that it ranks above all others, a site's own rows apart; `None` if any may."""
        return None

    def among(self, items: np.ndarray) -> Callable[[Histories, Arrays], np.ndarray]:
        """`scores` for these items alone, which is quicker where a catalogue is huge."""
        return lambda users, private: self.scores(users, private)[:, items]

    def stages(self, items: np.ndarray | None) -> Callable[..., Iterator[np.ndarray]]:
        """Like `among`, but without what FedAvg added and then with it. See `fedavg_adds`."""
        raise NotImplementedError

    def alternatives(self, users: Histories, private: Arrays) -> Iterator[np.ndarray]:
        """The scores under each of the model's `choices`."""
        yield self.scores(users, private)

    def validation_totals(self, data: ClientData, private: Arrays, choices: int) -> Arrays:
        """As `ranking`: each choice's sum of NDCG@20 on a client's users, then their number."""
        score = partial(self.alternatives, private=private)
        return {"ranking": validation_totals(score, choices, data.validation)}

    def own_arrays(self, users: Histories) -> Arrays:
        """What a client derives from its users' rows and adds to `private`. It is never stored."""
        return {}

    def joint_arrays(self, users: Histories, client: np.ndarray) -> Arrays | None:
        """`own_arrays` of all clients at once, if `scores` can tell them apart by `site/asking`."""
        return None

    def explained(self, users: Histories, private: Arrays) -> tuple[np.ndarray, Explain | None]:
        """`scores`, and a way to their reasons that is quicker than scoring without each row."""
        return self.scores(users, private), None

    def for_baskets(self, sizes: np.ndarray) -> Scorer:
        """For users of whom so many of the latest rows are being bought just now."""
        return self

    def likeness(self, items: np.ndarray) -> np.ndarray | None:
        """A new array of these items x catalogue, at most about 1. `None` leaves it to `scores`."""
        return None

    def ratings(self, users: Histories, private: Arrays, asked: Histories) -> np.ndarray:
        """A rating in the data's scale for each row of `asked`, which has the same users."""
        raise FedrecError("This model ranks items but predicts no ratings; train model=dnn.")


class Options(BaseModel):
    """Subclass this to declare what `model-options` may hold."""

    model_config = DASHED_KEYS


class ModelBase:
    """What all three roles know: the settings and the catalogue."""

    Options: ClassVar[type[Options]] = Options
    predicts_ratings: ClassVar[bool] = False
    trains_with_torch: ClassVar[bool] = True
    # Whether `bounded_update` and `private_step` exist. If not, whole updates are clipped.
    bounds_users: ClassVar[bool] = False
    # A run under a budget has no census and no exact sum; a run without one has no noise.
    runs_under_budget: ClassVar[bool] = True
    runs_without_budget: ClassVar[bool] = True

    def __init__(self, config: RunConfig, public: Public) -> None:
        self.config = config
        self.public = public
        try:
            self.options: Any = self.Options.model_validate(config.model_options)
        except ValidationError as error:
            raise FedrecError(explain(error, "model-options: ")) from None

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        """Values for the settings that the user left unset, by their underscored names."""
        return {}

    @classmethod
    def unused_settings(cls, config: RunConfig) -> dict[str, str]:
        """Why it would ignore each of these settings. A run that gives one is refused."""
        return {}

    @property
    def rating_range(self) -> tuple[float, float]:
        """The lowest and the highest rating."""
        return rating_range(self.public)

    @property
    def rating_span(self) -> float:
        """The width of the rating range."""
        return self.rating_range[1] - self.rating_range[0]

    @property
    def validates(self) -> bool:
        """Whether some users must hide rows, for choosing the round or a setting."""
        return bool(self.config.rounds)

    @property
    def learns_from_validation(self) -> bool:
        """Whether FedAvg trains on the hidden rows. More users then hide rows, and some judge it.

        Its scorer's `validation_totals` also give each choice's log-likelihood, as `likelihood`.
        """
        return False

    @property
    def floor_gap(self) -> str | None:
        """Why the model opens more than the floor allows; `None` declares that it does not."""
        return "this model does not declare it"

    @property
    def continues(self) -> bool:
        """Whether `carried` and `extend` exist, by which it takes up later batches of the log."""
        return False

    def forms(self, question: Question) -> dict[str, Form]:
        """The tables of a question that goes through the log."""
        raise Refusal("the model has no batches for this question")

    def width(self, items: int) -> int:
        """About how many values the model has for each of so many learned items."""
        return self.config.dimensions or 64


class ServerRole(ModelBase):
    """What the server calls. It sees sums, and never a user's rows."""

    def read_files(self, data: str) -> str | None:
        """Read public files for `prepare`, and say what they held. No node ever calls this."""
        return None

    def prepare(self, sums: Sums, census: Census | None) -> Arrays:
        """Arrays that stay fixed during FedAvg. `items` lists those that may get a learned row.

        Those whose names start with `server/` reach `finish`, but no client and no saved model.
        """
        if census is None:
            return {"items": np.arange(len(self.public.catalogue))}
        return {"items": self.common_items(census.counts)}

    def common_items(self, counts: np.ndarray) -> np.ndarray:
        """The items with enough users that a learned row is not one user's embedding."""
        items = np.flatnonzero(counts >= (self.config.min_item_users or 1))
        if not len(items):
            raise FedrecError(
                f"No item has min-item-users={self.config.min_item_users} users in the training "
                "rows, so nothing can be learned. Bring more data, or lower min-item-users."
            )
        return items

    def trains(self, fixed: Arrays) -> bool:
        """Whether `prepare` has left FedAvg anything to do."""
        return True

    @property
    def why_untrained(self) -> str:
        """What a run says if `trains` is false."""
        return f"Too few items have min-item-users={self.config.min_item_users} users"

    def initial_weights(self, fixed: Arrays) -> Arrays:
        """The float32 arrays that FedAvg trains, drawn from `config.seed`."""
        return {}

    def choices(self, fixed: Arrays) -> list[Arrays]:
        """Small arrays, of which validation picks one set with the round; the first by default."""
        return [{}]

    def choose(self, fixed: Arrays, totals: np.ndarray) -> int:
        """One of `choices`, given each one's sum of NDCG@20 and then the number of users."""
        return int(totals[:-1].argmax())

    def private_step(self, total: Arrays, fixed: Arrays, weights: Arrays, number: int) -> Arrays:
        """The change of the weights, given the noisy sum of `bounded_update`."""
        raise NotImplementedError

    def finish(self, sums: Sums, census: Census | None, arrays: Arrays) -> Arrays:
        """The final model. If a client is missing by now, `arrays` is used as it is."""
        return arrays

    def carried(self, arrays: Arrays) -> Arrays:
        """What a final model has learned besides the log's sums, in a form for any catalogue."""
        raise NotImplementedError

    def extend(self, sums: Sums, census: Census, carried: Arrays) -> Arrays:
        """The model of all the batches in a census, without training."""
        raise NotImplementedError

    def fedavg_adds(self, arrays: Arrays) -> bool | None:
        """Whether the final model uses what FedAvg trained; `None` if it is nothing without."""
        return None


class ClientRole(ModelBase):
    """What a client calls, on its own users."""

    def answer(self, question: Question, data: ClientData) -> Arrays:
        """This client's part of a sum."""
        raise Refusal("the model has no answer to this question")

    def entries(self, question: Question, data: ClientData) -> dict[str, Entries]:
        """These users' part of each table. One process may pool its clients, so it must add up."""
        raise Refusal("the model has no entries for this question")

    def bounded_answer(self, question: Question, data: ClientData) -> Arrays:
        """Used in place of `answer` under a budget: one user moves it by at most 1 in its norm."""
        raise Refusal("the model cannot bound one user's part in this sum")

    def train(self, round_: Round) -> Trained:
        """Train locally on `round_.data.fit`."""
        raise NotImplementedError

    def bounded_update(self, round_: Round) -> Arrays:
        """Used in place of `train` under a budget; bounded like `bounded_answer`."""
        raise NotImplementedError

    def settle(self, arrays: Arrays, private: Arrays, users: Histories) -> Arrays:
        """What the scorer needs of this client, given the shared arrays and all its users."""
        return private


class ScorerRole(ModelBase, ABC):
    """What is called wherever users are scored."""

    @abstractmethod
    def scorer(self, arrays: Arrays) -> Scorer:
        """The catalogue may have grown at its end since training."""


class Model(ServerRole, ClientRole, ScorerRole):
    """Only `scorer` is required; a model that FedAvg trains adds `initial_weights` and `train`."""


def rating_range(public: Public) -> tuple[float, float]:
    """The lowest and the highest rating."""
    low, high = public.schema.rating_range or (1.0, 5.0)
    return low, high if high > low else low + 1


def shared_part(arrays: Arrays) -> Arrays:
    """Without the arrays that stay on the server."""
    return {name: array for name, array in arrays.items() if not name.startswith("server/")}
