"""The plain answers with which a comparison's page opens."""

from __future__ import annotations

from dataclasses import replace

from fedrec_flwr.evaluation.metrics import HITS
from fedrec_flwr.experiments.comparison import Comparison, Entry, Setup
from fedrec_flwr.reports import answers
from fedrec_flwr.reports.content import Answer
from fedrec_flwr.reports.leads import Lead
from fedrec_flwr.reports.wording import baseline_text, party, sentences
from fedrec_flwr.runs.gain_text import describe_verdicts

_NOT_MEASURED = "This comparison does not tell."


class ComparisonAnswers:
    """They are about the best federated entry."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison, self._results = comparison, comparison.results
        self._leader = comparison.leader
        self._summary = self._results[self._leader].first
        self._one_seed = len(comparison.study.seeds) == 1
        self._caveat = ", on one seed" if self._one_seed else ""

    def all(self) -> list[Answer]:
        """In the order of a run's page."""
        return [
            self._against_baselines(),
            self._against_alone(),
            self._budget_cost(),
            answers.what_stays(self._summary),
        ]

    def note(self) -> str:
        """Which run the answers are about, and how far they hold."""
        text = f"The model in these answers is '{self._leader.label}'."
        if self._one_seed:
            text += " They rest on one seed, and training again may change them; --seeds 3 checks."
        return text

    def _leads(self, entry: Entry, rival: Entry, words: str) -> tuple[Lead, Lead]:
        """In users with a hit, and in the deciding metric."""
        lead = self._comparison.lead
        return lead(entry, rival, HITS, words), lead(entry, rival, self._comparison.metric, words)

    def _against_baselines(self) -> Answer:
        leads = [
            self._leads(self._leader, entry, f"with {baseline_text(entry.baseline)}")
            for entry in self._results
            if entry.baseline
        ]
        if not leads:
            return Answer(answers.BEATS_BEST_SELLERS, _NOT_MEASURED, "It tested no such list.")
        hits, score = (
            min(over_each, key=lambda lead: lead.difference)
            for over_each in zip(*leads, strict=True)
        )
        return answers.against_baselines(hits, score, self._summary, self._caveat)

    def _against_alone(self) -> Answer:
        alone = self._comparison.alone_beside(self._leader)
        if alone is None:
            return Answer(answers.JOINING, _NOT_MEASURED, "It has no result of training alone.")
        words = "alone" if alone.model == self._leader.model else f"with {alone.model} alone"
        remarks = [self._verdicts_of_clients(self._leader)]
        if pooled := self._comparison.best(Setup.CENTRALISED):
            score = self._comparison.score(pooled).mean
            remarks.append(f"Pooling all the data in one place would score {score:.4f}.")
        hits, score_lead = self._leads(self._leader, alone, words)
        return answers.against_alone(hits, score_lead, remarks, self._caveat)

    def _verdicts_of_clients(self, entry: Entry) -> str:
        per_client = self._results[entry].per_client
        return describe_verdicts(per_client, self._comparison.metric, party(self._summary))

    def _budget_cost(self) -> Answer:
        budgeted = self._budgeted()
        priced = [entry for entry in budgeted if replace(entry, budget=None) in self._results]
        if not priced:
            advice = "To measure it, compare again with --epsilon 1,3,8."
            return Answer(
                answers.BUDGET_COST, _NOT_MEASURED, sentences(answers.WHAT_A_BUDGET_IS, advice)
            )
        tightest = priced[0]
        hits, score = self._leads(tightest, replace(tightest, budget=None), "without a budget")
        cost = answers.cost(hits, score)
        detail = sentences(
            answers.WHAT_A_BUDGET_IS,
            answers.figures(hits, score, f"at {self._budget_name(tightest)}"),
            self._budget_against_alone(budgeted),
        )
        return Answer(
            answers.BUDGET_COST, f"At {_epsilon(tightest)}{self._caveat}, {cost}.", detail
        )

    def _budgeted(self) -> list[Entry]:
        """The tightest budget first, and the best entry first within each."""
        order = {
            entry: (entry.budget.epsilon, -self._comparison.score(entry).mean)
            for entry in self._results
            if entry.budget
        }
        return sorted(order, key=order.__getitem__)

    def _budget_against_alone(self, budgeted: list[Entry]) -> str:
        alone = self._comparison.alone_beside(budgeted[0])
        if alone is None:
            return ""
        for entry in budgeted:
            hits, score = self._leads(entry, alone, "alone")
            if score.verdict == "gain" and hits.verdict != "loss":
                return sentences(
                    "The tightest budget tried at which the lists score higher than alone is "
                    f"{self._budget_name(entry)}: {score.ours:.4f} against {score.theirs:.4f}"
                    f"{self._caveat}.",
                    self._verdicts_of_clients(entry),
                )
        return "At no budget tried does this test show that joining beats training alone."

    def _budget_name(self, entry: Entry) -> str:
        """With all else that tells its entry from the leader's."""
        is_leader = replace(entry, budget=None) == replace(self._leader, budget=None)
        trained = [] if is_leader else [entry.model, entry.strategy]
        return f"{_epsilon(entry)} ({', '.join(filter(None, [*trained, entry.noise]))})"


def _epsilon(entry: Entry) -> str:
    assert entry.budget is not None
    return f"ε = {entry.budget.epsilon:g}"
