"""The exchange layer: it pays for each release, adds uploads as they arrive and checks the sum."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from fedrec_flwr.budget import SLACK
from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.limits import LIMITS
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.base import Question
from fedrec_flwr.models.batches import LoggedSums
from fedrec_flwr.privacy.fixed_point import Expected, UploadFormat, holds_words
from fedrec_flwr.privacy.floor.entries import Opened
from fedrec_flwr.privacy.log.store import Log
from fedrec_flwr.privacy.policy import UploadPolicy
from fedrec_flwr.protocol import Shapes, Task, topics_of
from fedrec_flwr.protocol.params import FinalTestParams
from fedrec_flwr.storage import Arrays
from fedrec_flwr.system.progress import Progress
from server_app.checkpoints import Checkpoints
from server_app.exchange import client_models
from server_app.exchange.federation import Call, ClientsLost, Federation
from server_app.exchange.floored import FlooredSums
from server_app.exchange.retries import Result, Retries
from server_app.exchange.robust import plausible, typical_sum
from server_app.exchange.rosters import Rosters
from server_app.exchange.secure import SecureSum
from server_app.log_choice import leave_out


class FederatedSums:
    """Sums over clients, for the model and for the server's own questions."""

    def __init__(
        self, federation: Federation, checkpoints: Checkpoints, progress: Progress, robust: bool
    ) -> None:
        self._federation, self._checkpoints, self._progress = federation, checkpoints, progress
        self._robust = robust
        self._floored = FlooredSums(federation, self.total)
        self.logged = LoggedSums(Log(), self.open)  # until the run has chosen its log
        self.rosters = Rosters(checkpoints)
        self.tested_apart: dict[int, Arrays] = {}  # each client's totals, where no mask hides them
        self._asked = 0
        self._waits = True
        self.spent: float = checkpoints.load("spent") or 0.0  # share of the budget

    @property
    def _config(self) -> RunConfig:
        return self._federation.setting.config

    @property
    def _policy(self) -> UploadPolicy:
        return self._federation.policy

    @property
    def left(self) -> float:
        """The share of the budget that is not yet spent."""
        return max(1 - self.spent, 0.0)

    def deviation(self, share: float) -> float:
        """The standard deviation of the noise that a question with this share would get."""
        return self._policy.deviation(share)

    def ask(self, question: Question) -> Arrays:
        """One of the model's questions. A paid answer is kept, so resuming does not pay twice."""
        if self._policy.budget is None:
            return self.ask_everyone(Task.QUESTION, question)
        if not question.share > 0:
            raise FedrecError(
                f"model={self._config.model!r} asks for an exact sum ({question.name}), which "
                "epsilon forbids."
            )
        self._asked += 1
        name = f"answer-{self._asked}"
        if (answer := self._checkpoints.load(name)) is None:
            self._checkpoints.save(name, answer := self.ask_everyone(Task.QUESTION, question))
            self._checkpoints.save("answered", self.spent)
        return answer

    def open(self, question: Question, task: Task = Task.QUESTION) -> dict[str, Opened]:
        """A floored sum: one of the model's, or the server's own counts."""
        if self._policy.budget and task == Task.QUESTION:
            raise FedrecError(
                f"model={self._config.model!r} asks for a floored sum ({question.name}), which is "
                "exact, and which epsilon forbids."
            )
        typical, names = self._typical(task, question), self._federation.names

        def open_among(called: list[int]) -> dict[str, Opened]:
            opened = self._floored.open(task, question, called, typical)
            absent = [name for client, name in enumerate(names) if client not in called]
            leave_out(self.logged.log, absent, question.batches)
            return opened

        return self._of_everyone(task, question, open_among)

    def count_users(self) -> tuple[int, int]:
        """All users and all rows. Clients who mask agree their group key in the same exchange."""
        question = Question("census", {"totals": Expected((2,), 4 * LIMITS["rows"])})
        if self._floored.keyed:
            along = {"totals": Expected((2,), dtype=np.uint64)}
            total = self._of_everyone(
                Task.CENSUS, question, lambda called: self._floored.agree_key(called, along)
            )
        elif self._policy.budget or self._robust:
            total = self.ask_everyone(Task.CENSUS, question)
        else:
            exact = replace(question, expects={"totals": Expected((2,), dtype=np.uint64)})
            total = self.ask_everyone(Task.CENSUS, exact)
        users, rows = (round(value) for value in total["totals"].tolist())
        return users, rows

    @contextmanager
    def without_waiting(self) -> Iterator[None]:
        """In here, a question fails at once if it needs a client that was lost before it."""
        self._waits = False
        try:
            yield
        finally:
            self._waits = True

    def ask_everyone(self, task: Task, question: Question) -> Arrays:
        """A dense sum."""
        return self._of_everyone(task, question, lambda of: self.total(task, [(question, of)]))

    def _of_everyone(
        self, task: Task, question: Question, ask: Callable[[list[int]], Result]
    ) -> Result:
        """Sums of one topic over two rosters would reveal the difference, so its first is awaited.

        A new topic is put to the sites that are left. Simulated clients must all answer.
        """
        federation, topics = self._federation, topics_of(task, question, self._config)
        self._progress.step(question.name)
        at_sites = self._policy.masked and not federation.simulated
        any_will_do = at_sites or self._typical(task, question)
        needed = federation.quorum if any_will_do else self._config.clients
        retries, result = Retries(federation, self._progress, needed, self._waits), None

        def first_roster() -> list[int] | None:
            return next(filter(None, map(self.rosters.of, topics)), None)

        while result is None:
            if first := first_roster():
                federation.wait_for(first, self._waits or bool(retries.failures))
            result = retries.attempt(
                f"The sum for {question.name}", lambda: ask(first_roster() or federation.present)
            )
        return result

    def _typical(self, task: Task, question: Question) -> bool:
        """Whether medians stand in for a sum. Propagation that was asked for needs exact ones."""
        propagates = task == Task.QUESTION and bool(self._config.propagation_rounds)
        exact = propagates or holds_words(question.expects)
        return self._robust and not self._policy.masked and not exact

    def total(self, task: Task, calls: Sequence[Call]) -> Arrays:
        """The sum over the called clients. Raises `ClientsLost` unless all of them answer.

        A secure sum that is paid for is rather opened over those who do.
        """
        if self._policy.masked:
            return self.secure_sum(task, calls, needs_all=not calls[0][0].share)[0]
        uploads = (upload for _, upload in self.each(task, calls))
        if self._typical(task, calls[0][0]):
            # A few bad clients cannot move a median, and one that is caught need not answer.
            parts = list(uploads)
            self._federation.require(self._federation.quorum)
            return typical_sum(parts, self._config.clients)
        total = plain_sum(uploads)
        self._federation.require_all([client for _, clients in calls for client in clients])
        return total

    def secure_sum(
        self,
        task: Task,
        calls: Sequence[Call],
        dropped: Set[int] = frozenset(),
        needs_all: bool = False,
    ) -> tuple[Arrays, list[int]]:
        """The sum over the survivors, and who they are. Raises `ClientsLost` if too few are."""
        calls, form = self._paid(calls)
        secure = SecureSum(self._federation, self.rosters, task, calls, dropped)
        return secure.open(partial(self._with_extras, task, form), needs_all)

    def test(self, question: Question) -> tuple[Arrays | None, int]:
        """The totals of the final test, and over how many clients. Any quorum will do.

        Under masks it is asked of one roster only. If too few of it are left, there are no totals.
        """
        federation, totals = self._federation, None
        retries = Retries(federation, self._progress, federation.quorum)
        try:
            while totals is None:
                if (first := self.rosters.of("test")) == []:
                    raise ClientsLost("They were summed once without a site, and cannot be again.")
                if first:
                    federation.wait_for(first)
                totals = retries.attempt("The test", lambda: self._test_once(question))
        except ClientsLost as error:
            if not self._policy.masked or not federation.present:
                raise
            self._progress.say(f"The run ends without the test's totals. {error}")
            if not self.rosters.of("test"):  # otherwise they have the model already
                calls = [(replace(question, expects={}), federation.present)]
                list(federation.exchange(Task.FINISH, calls))
        final = FinalTestParams.of(question).final
        federation.catch_up(question, served=federation.present, last=final)
        return totals or (None, 0)

    def _test_once(self, question: Question) -> tuple[Arrays, int]:
        federation = self._federation
        called = self.rosters.of("test") or federation.present
        if self._floored.keyed and question.expects:
            self._floored.agree_key(called, {})
        models = self._checkpoints.load(client_models.CHECKPOINT) or []
        calls = client_models.calls_by_model(question, called, models)
        if self._policy.masked:
            total, survivors = self.secure_sum(Task.FINISH, calls)
            if lost := sorted(set(called) - set(survivors)):
                self._progress.say(f"The test leaves out {federation.explain(lost)}")
            return total, len(survivors)
        self.tested_apart = dict(self.each(Task.FINISH, calls))
        uploads = list(self.tested_apart.values())
        federation.require(federation.quorum)
        counted = plausible(uploads) if self._robust else uploads
        if not counted:
            raise ClientsLost("No client sent plausible test results.")
        if missing := len(called) - len(counted):
            self._progress.say(f"The test leaves out {missing} lost or implausible clients.")
        return plain_sum(counted), len(counted)

    def each(self, task: Task, calls: Sequence[Call]) -> Iterator[tuple[int, Arrays]]:
        """Without secure sum: each sound upload, in the order of the calls."""
        calls, form = self._paid(calls)
        for clients, reply in self._federation.exchange(task, calls):
            if len(reply.uploads) != len(clients):
                self._federation.lose(clients, "it sent a wrong number of uploads")
                continue
            for place, (client, sent) in enumerate(zip(clients, reply.uploads, strict=True)):
                own_form = self._with_extras(task, form, reply.extras_of(place))
                if (upload := self._policy.decode(sent, own_form)) is None:
                    self._federation.lose([client], "it sent NaN, a wrong shape or a huge value")
                else:
                    yield client, upload

    def in_vain(self, task: Task, calls: Sequence[Call], dropped: Set[int]) -> None:
        """A secure sum of which too many simulated clients drop out. It is paid for."""
        for _ in self._federation.exchange(task, self._paid(calls)[0], dropped):
            pass

    def _with_extras(self, task: Task, form: UploadFormat, shapes: Shapes) -> UploadFormat:
        """Where a run takes no extras, an upload that has some is of the wrong shape."""
        takes = task == Task.TRAIN and self._config.mods and not self._policy.noises
        return self._policy.with_extras(form, shapes) if takes else form

    def _paid(self, calls: Sequence[Call]) -> tuple[Sequence[Call], UploadFormat]:
        """A release counts once it is asked for, whether or not its sum arrives."""
        question = calls[0][0]
        if self._policy.budget and question.share:
            if self.left <= SLACK:
                raise FedrecError(
                    f"The privacy budget is spent before {question.name}: an exchange that lost a "
                    "client counts too. Start a new run."
                )
            share = min(question.share, self.left)
            calls = [(replace(asked, share=share), clients) for asked, clients in calls]
            self.spent += share
            self._checkpoints.save("spent", self.spent)
        count = sum(len(clients) for _, clients in calls)
        return calls, self._policy.format(question.expects, calls[0][0].share, count)


def plain_sum(uploads: Iterable[Arrays]) -> Arrays:
    """One upload at a time: floats in double precision, raw words with wraparound."""
    total: Arrays = {}
    for upload in uploads:
        for name, part in upload.items():
            if name not in total:
                total[name] = np.zeros(part.shape, part.dtype if _is_raw(part) else np.float64)
            total[name] += part
    return {name: a if _is_raw(a) else a.astype(np.float32) for name, a in total.items()}


def _is_raw(array: np.ndarray) -> bool:
    return array.dtype.kind == "u"
