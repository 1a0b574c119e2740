"""The top of a run's page: its four answers, and its main figures."""

from __future__ import annotations

from fedrec_flwr.evaluation.gain import LEAD_INTERVALS
from fedrec_flwr.evaluation.metrics import HEADLINE, HITS
from fedrec_flwr.reports import answers, gains
from fedrec_flwr.reports.content import Answer, Fact
from fedrec_flwr.reports.leads import Lead
from fedrec_flwr.reports.wording import baseline_text, counted, party, size_text
from fedrec_flwr.runs.gain_text import describe_verdicts, describe_weak_alone, why_no_gain
from fedrec_flwr.runs.text import why_no_metrics
from fedrec_flwr.summary import Summary

_NOT_MEASURED = "This run does not tell."


def answers_of(summary: Summary) -> list[Answer]:
    """In the order in which a member would ask."""
    return [
        _against_baselines(summary),
        _against_alone(summary),
        _budget_cost(summary),
        answers.what_stays(summary),
    ]


def _against_baselines(summary: Summary) -> Answer:
    if cause := why_no_metrics(summary):
        return Answer(answers.BEATS_BEST_SELLERS, _NOT_MEASURED, f"{cause.capitalize()}.")
    hits, score = _least_lead(summary, HITS), _least_lead(summary, HEADLINE)
    if hits and score:
        return answers.against_baselines(hits, score, summary)
    if summary["config"]["model"] == "popularity":
        return Answer(answers.BEATS_BEST_SELLERS, "This model is the best-seller list.")
    return Answer(answers.BEATS_BEST_SELLERS, _NOT_MEASURED, "It tested no such list.")


def _least_lead(summary: Summary, key: str) -> Lead | None:
    """Over the best of the simple lists. One that is trained as the model is no rival to itself."""
    metrics, intervals = summary["metrics"], summary.get(LEAD_INTERVALS[key], {})
    leads = [
        Lead.of(key, metrics, theirs, intervals.get(name), f"with {baseline_text(name)}")
        for name, theirs in summary["baselines"].items()
        if key in theirs and name != summary["config"]["model"]
    ]
    own_lists = [
        Lead.of(key, metrics, theirs, None, f"with {baseline_text(name)} of this site alone")
        for name, theirs in gains.own_entry(summary).get("alone-baselines", {}).items()
    ]
    if leads:  # which have paired intervals, so a site's own list counts only where it wins
        own_lists = [lead for lead in own_lists if lead.difference < 0]
    return min([*leads, *own_lists], key=lambda lead: lead.difference, default=None)


def _against_alone(summary: Summary) -> Answer:
    per_client, noun = summary.get("per-client", {}), party(summary)
    if "alone" in (entry := gains.own_entry(summary)):
        hits, score = gains.own_lead(entry, HITS), gains.own_lead(entry, HEADLINE)
        return answers.against_alone(hits, score, [describe_weak_alone(per_client)])
    if HEADLINE in (alone := summary.get("metrics-alone", {})):
        intervals = summary.get("gain-interval", {})
        hits, score = (
            Lead.of(key, summary["metrics"], alone, intervals.get(key), "alone")
            for key in (HITS, HEADLINE)
        )
        return answers.against_alone(hits, score, [describe_verdicts(per_client, noun=noun)])
    if summary["clients"] == 1:
        return Answer(answers.JOINING, _NOT_MEASURED, f"It had only one {noun}.")
    cause = why_no_gain(summary) or f"No {noun} was tested alone."
    return Answer(answers.JOINING, _NOT_MEASURED, cause)


def _budget_cost(summary: Summary) -> Answer:
    """That takes two runs on the same rows."""
    if privacy := summary["privacy"]:
        short = f"This run has ε = {privacy['epsilon']:.4g}, and its figures include the cost."
    else:
        short = "This run has no budget, so it does not tell."
    detail = f"{answers.WHAT_A_BUDGET_IS} The command fedrec compare measures the cost."
    return Answer(answers.BUDGET_COST, short, detail)


def facts_of(summary: Summary) -> list[Fact]:
    """Those of the test only if there was one."""
    metrics, facts = summary["metrics"], []
    if HEADLINE in metrics:
        facts += [
            Fact("Users with a hit", f"{metrics[HITS]:.1%}", f"of {metrics['users']:,} tested"),
            Fact("List score", f"{metrics[HEADLINE]:.4f}", "NDCG@20, from 0 to 1"),
        ]
    if "rmse" in metrics:
        facts.append(Fact("Rating error", f"{metrics['rmse']:.4f}", "RMSE"))
    traffic = summary["bytes-up-per-client"] + summary["bytes-down-per-client"]
    return [
        *facts,
        _privacy_fact(summary),
        Fact("Training", f"{summary['train-seconds']:,.1f} s", _rounds_text(summary)),
        Fact(f"Traffic per {party(summary)}", size_text(traffic), "sent and received"),
    ]


def _privacy_fact(summary: Summary) -> Fact:
    if privacy := summary["privacy"]:
        return Fact("Privacy", f"ε = {privacy['epsilon']:.4g}", "a budget for each user")
    if summary["floor"]["gap"]:
        return Fact("Privacy", "Unprotected", "histories may be exposed")
    return Fact("Privacy", "Totals only", "rare choices are hidden")


def _rounds_text(summary: Summary) -> str:
    if not summary["rounds"]:
        return "no FedAvg rounds"
    if summary.get("fedavg-left-out"):
        return f"{counted(summary['rounds'], 'FedAvg round')}, left out"
    return f"round {summary['best-round']} of {summary['rounds']} kept"
