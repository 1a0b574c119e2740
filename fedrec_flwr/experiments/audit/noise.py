"""Whether a budget's noise is all there: measure it, and attack planted worst-case users."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from flwr.app import Context, Message
from scipy import optimize

from client_app.app import app
from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.partitioned import PartitionedData, split_dataset
from fedrec_flwr.experiments.audit.bounds import auc, epsilon_at_least
from fedrec_flwr.experiments.audit.linear_parts import Contribution, linear_uploads
from fedrec_flwr.experiments.audit.planting import only, random_histories, with_planted
from fedrec_flwr.experiments.audit.runs import overheard_run
from fedrec_flwr.models.registry import with_defaults
from fedrec_flwr.protocol import Reply, Request
from fedrec_flwr.system.progress import Progress

COLUMNS = ("epsilon", "upload", "stated-noise", "measured-noise", "auc", "epsilon-at-least")
_PLANTED = 600  # a flawless attack on so many shows an epsilon of 3.8
_POPULAR, _LENGTH = 200, 8
_MOST_COORDINATES = 2**16


def noise_check(
    config: RunConfig, dataset: Dataset, epsilons: Sequence[float], progress: Progress
) -> pd.DataFrame:
    """One row a budget."""
    # With trust=local a client's own upload must keep the budget, so the masks are left off.
    config = config.changed(split="none", split_date=None, secure_sum=config.trust == "shared")
    config = config.changed(pseudo_ratio=0)
    generator = np.random.default_rng(config.seed)
    counts = split_dataset(dataset, with_defaults(config)).known.liked.per_item()
    # A few popular items use up a user's whole allowance, in a direction that few others have.
    odds = np.isin(np.arange(len(counts)), np.argsort(-counts)[:_POPULAR]).astype(float)
    dataset = with_planted(dataset, random_histories(odds, _PLANTED, _LENGTH, generator), generator)
    present = np.ones(len(dataset.user_ids), bool)
    present[-_PLANTED:] = generator.random(_PLANTED) < 0.5
    rows = []
    for epsilon in epsilons:
        progress.say(f"Measuring the noise of a run with epsilon {epsilon:g}")
        budgeted = config.changed(epsilon=epsilon)
        attack = _UploadAttack(PartitionedData.of(dataset, with_defaults(budgeted)), present)
        overheard_run(budgeted, only(dataset, present), attack)
        if not (found := attack.findings()):
            progress.say(f"model={config.model} sends no sums over users, so nothing is measured.")
            break
        rows += found
    return pd.DataFrame(rows, columns=COLUMNS)


class _UploadAttack:
    """A server that knows every real row. Least squares gives each planted user's presence."""

    def __init__(self, data: PartitionedData, present: np.ndarray) -> None:
        """The attack does not see who is `present`; the measurement of the noise does."""
        self._data, self._present = data, present[-_PLANTED:]
        self._first = len(present) - _PLANTED
        self._planted = [
            data.rows.known.of_users(np.array([self._first + n])) for n in range(_PLANTED)
        ]
        self._equations = np.zeros((_PLANTED, _PLANTED + 1))  # the last column is the right side
        self._precision = 0.0  # the sum over releases of the stated variance's inverse
        self._squares, self._values = 0.0, 0  # of the noise, in stated deviations

    def __call__(self, message: Message, context: Context) -> Message:
        reply = app(message, context)
        if not reply.has_error():
            request, public = Request.unpack(message.content), self._data.dataset.public
            sent = Reply.unpack(reply.content)
            for upload in linear_uploads(request, sent, public, _MOST_COORDINATES):
                self._study(request, *upload)
        return reply

    def _study(
        self, request: Request, clients: list[int], seen: np.ndarray, contribution: Contribution
    ) -> None:
        config, here = request.setting.config, np.isin(self._data.client_of_user, clients)
        assert config.budget is not None
        stated = config.budget.deviation(request.question.share, len(clients))
        real = self._data.rows.known.of_users(np.flatnonzero(here[: self._first]))
        left = (seen - contribution(real)) / stated
        involved = np.flatnonzero(here[self._first :])
        effects = np.array([contribution(self._planted[user]) for user in involved]) / stated
        effects = effects.reshape(len(involved), len(seen))
        self._equations[np.ix_(involved, involved)] += effects @ effects.T
        self._equations[involved, -1] += effects @ (left - effects.sum(axis=0) / 2)
        self._squares += np.square(left - self._present[involved] @ effects).sum()
        self._values += len(seen)
        self._precision += len(clients) / config.clients / stated**2

    def findings(self) -> list[dict[str, Any]]:
        """The noise is that of one release which would tell as much as all of the run's."""
        config, system = self._data.config, self._equations
        if not self._values:
            return []
        scores = _presence(system[:, :-1], system[:, -1])
        stated, delta = self._precision**-0.5, config.delta * (config.mechanism == "gaussian")
        figures = (
            config.epsilon,
            "the sum" if config.masked else "a client's own",
            stated,
            stated * (self._squares / self._values) ** 0.5,
            max(auc(guess, self._present) for guess in scores),
            epsilon_at_least(scores, self._present, delta),
        )
        return [dict(zip(COLUMNS, figures, strict=True))]


def _presence(gram: np.ndarray, moments: np.ndarray) -> list[np.ndarray]:
    """Two guesses: one trusts the stated noise, and one is better where there is far less."""

    def error(presence: np.ndarray) -> tuple[float, np.ndarray]:
        slope = gram @ presence - moments
        return presence @ (slope - moments) / 2, slope

    prior = 4 * np.eye(len(gram))  # a fair coin has variance 1/4
    cautious, limits = np.linalg.solve(gram + prior, moments), optimize.Bounds(-0.5, 0.5)
    bold = optimize.minimize(error, cautious, jac=True, method="L-BFGS-B", bounds=limits).x
    # How hard a user presses against a limit tells how sure the guess is.
    return [cautious, bold - error(bold)[1] / (gram.diagonal() + 1e-12)]
