"""Membership attacks on a simulation, by the server and by anyone who has the saved model."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from flwr.app import Context, Message

from client_app.app import app
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Public
from fedrec_flwr.experiments.audit.linear_parts import Contribution, linear_uploads, senders
from fedrec_flwr.models import census_tables
from fedrec_flwr.models.base import Scorer
from fedrec_flwr.models.graph.pairs import pair_entries
from fedrec_flwr.privacy.floor.entries import Entries, added, floored
from fedrec_flwr.privacy.log.offer import Moves, Offer
from fedrec_flwr.protocol import Reply, Request

SERVER, INFORMED = "server", "server that knows all other rows"
_MOST_COORDINATES = 2**14  # of a release; more would add time, not much knowledge
_MOST_PAIRS = 2**16


@dataclass(frozen=True)
class Suspects:
    """Whole users, and single interactions of other users. Each was trained on or not by a coin."""

    everyone: Histories  # with every suspected row
    user: np.ndarray  # each suspect's user
    item: np.ndarray  # its item; -1 where the whole user is in question
    reference: np.ndarray  # users kept out of training: the attacker's sample of the population

    def with_and_without(self, suspect: int) -> tuple[Histories, Histories]:
        """The user's rows under each hypothesis."""
        rows = self.everyone.of_users(self.user[[suspect]])
        whole = self.item[suspect] < 0
        return rows, rows.keep((rows.item != self.item[suspect]) & ~whole)


class ServerAttack:
    """Stands between the server and the ClientApp, and studies each upload that passes.

    An upload is the sum of one known vector for each suspect who is present, of the other users'
    vectors, and of noise. Weighted least squares gives each suspect's presence.
    """

    def __init__(self, suspects: Suspects, public: Public, client_of_user: np.ndarray) -> None:
        self._suspects, self._public, self._client_of_user = suspects, public, client_of_user
        self._hypotheses = [suspects.with_and_without(s) for s in range(len(suspects.user))]
        self._others = np.ones(len(suspects.everyone), bool)
        self._others[suspects.user] = self._others[suspects.reference] = False
        count = len(suspects.user)
        # The normal equations, by observer and kind of release; the last column is the right side.
        self._equations: dict[tuple[str, str], np.ndarray] = defaultdict(
            lambda: np.zeros((count, count + 1))
        )
        self._population: tuple[str, np.ndarray, np.ndarray] | None = None

    def __call__(self, message: Message, context: Context) -> Message:
        reply = app(message, context)
        if not reply.has_error():
            self._study(Request.unpack(message.content), Reply.unpack(reply.content))
        return reply

    def scores(self, observer: str) -> list[np.ndarray]:
        """One guess for each kind of release, and one from them all; higher means present."""
        systems = [system for (who, _), system in self._equations.items() if who == observer]
        systems += [sum(systems, np.zeros(1))] if len(systems) > 1 else []
        prior = 4 * np.eye(len(self._suspects.user))  # a fair coin has variance 1/4
        return [np.linalg.solve(system[:, :-1] + prior, system[:, -1]) for system in systems]

    def _study(self, request: Request, reply: Reply) -> None:
        question = request.question
        if not question.tables:
            for upload in linear_uploads(request, reply, self._public, _MOST_COORDINATES):
                self._weigh(request, *upload)
        elif question.name == "counts":
            self._study_counts(request, reply)
        elif "0/pairs" in question.tables and len(request.clients) == request.roster.size:
            self._study_pairs(request, reply)  # of many unmasked clients, the counts tell enough

    def _study_counts(self, request: Request, reply: Reply) -> None:
        question, setting = request.question, request.setting
        masked, size = setting.config.masked, question.tables["0/counts"].keys
        form = census_tables.forms(question, self._public.catalogue)["counts"]

        for clients, entries in zip(senders(request), reply.entries, strict=True):
            seen = floored(entries["0/counts"], 1).spread(size)[0]
            known = seen > 0 if masked else seen >= 0

            def contribution(users: Histories, known: np.ndarray = known) -> np.ndarray:
                data = ClientData(users, setting.config.seed, setting.validation)
                own = form.entries(Offer(question.batches[0], data.fit), Moves([], form.space))
                return floored(own, 1).spread(size)[0][known].astype(float)

            self._weigh(request, clients, seen[known], contribution)

    def _study_pairs(self, request: Request, reply: Reply) -> None:
        question, setting = request.question, request.setting
        masked, parts = setting.config.masked, [part["0/pairs"] for part in reply.entries]
        keys = floored(added(parts), setting.config.min_shared_users if masked else 1).keys
        keys = np.sort(np.random.default_rng(0).permutation(keys)[:_MOST_PAIRS])
        if not len(keys):
            return

        def sampled(entries: Entries) -> np.ndarray:
            places = np.searchsorted(keys, entries.keys).clip(max=len(keys) - 1)
            return np.bincount(
                places, entries.values[0] * (keys[places] == entries.keys), len(keys)
            )

        def contribution(users: Histories) -> np.ndarray:
            fit = ClientData(users, setting.config.seed, setting.validation).fit.liked
            return sampled(
                pair_entries(
                    fit.on(question.arrays["items"]),
                    question.params["events"],
                    None,
                    question.params["shortest"],
                )
            )

        for clients, entries in zip(senders(request), parts, strict=True):
            self._weigh(request, clients, sampled(entries), contribution)

    def _weigh(
        self, request: Request, clients: list[int], seen: np.ndarray, contribution: Contribution
    ) -> None:
        suspects, config = self._suspects, request.setting.config
        here = np.isin(self._client_of_user, clients)
        if not len(involved := np.flatnonzero(here[suspects.user])):
            return
        effects, left = np.empty((len(involved), len(seen))), seen.astype(float)
        for row, suspect in enumerate(involved):
            present, absent = map(contribution, self._hypotheses[suspect])
            effects[row] = present - absent
            left -= (present + absent) / 2
        others = np.flatnonzero(here & self._others)
        mean, spread = self._typical_user(request, contribution)
        noise = (
            config.budget.deviation(request.question.share, len(clients)) if config.budget else 0
        )
        unknown = 1e-4 + (config.pseudo_ratio or 0) * (len(others) + len(involved))
        backgrounds = {
            SERVER: (
                len(others) * mean,
                unknown + len(others) * (1 + len(others) / len(suspects.reference)),
            ),
            INFORMED: (contribution(suspects.everyone.of_users(others)), unknown),
        }
        for observer, (background, users) in backgrounds.items():
            weighted = effects / (noise**2 + users * spread)
            system = self._equations[observer, request.question.name]
            system[np.ix_(involved, involved)] += weighted @ effects.T
            system[involved, -1] += weighted @ (left - background)

    def _typical_user(
        self, request: Request, contribution: Contribution
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of one user's vector, from ten parts of the reference users."""
        if self._population is None or self._population[0] != request.roster.nonce:
            reference = self._suspects.reference
            parts = [
                self._suspects.everyone.of_users(part) for part in np.array_split(reference, 10)
            ]
            sums = np.array([contribution(part) for part in parts])
            spread = sums.var(axis=0, ddof=1) * len(parts) / len(reference)
            mean = sums.sum(axis=0) / len(reference)
            self._population = request.roster.nonce, mean, spread + 0.1 * spread.mean() + 1e-12
        return self._population[1:]


def familiarity(scorer: Scorer, suspects: Suspects) -> np.ndarray:
    """How highly a model scores each suspect's rows, in deviations of that user's scores."""
    result = np.zeros(len(suspects.user))
    for suspect, item in enumerate(suspects.item):
        rows, without = suspects.with_and_without(suspect)
        # Under a key of nobody's: the attacker has the shared model, and no client's state.
        shown = replace(rows if item < 0 else without, keys=np.zeros(1, np.uint64))
        scores = scorer.scores(shown, {})[0]
        own = scores[rows.liked.item if item < 0 else [item]].mean()
        result[suspect] = (own - scores.mean()) / (scores.std() + 1e-12)
    return result
