"""The plain answers with which a run's page and a comparison's open."""

from __future__ import annotations

from collections.abc import Sequence

from fedrec_flwr.evaluation.metrics import HEADLINE, HITS, LONGEST
from fedrec_flwr.reports.content import Answer
from fedrec_flwr.reports.leads import Lead
from fedrec_flwr.reports.wording import gain_text, metric_name, party, sentences
from fedrec_flwr.summary import Summary

BEATS_BEST_SELLERS = "Does the model beat the best-seller list?"
JOINING = "Does joining beat training alone?"
BUDGET_COST = "What does a privacy budget cost?"
WHAT_A_BUDGET_IS = "A budget, ε, adds noise that protects each user; a smaller ε protects more."
_HITS_UNCLEAR = "it is unclear whether more users get a hit"


def against_baselines(hits: Lead, score: Lead, summary: Summary, caveat: str = "") -> Answer:
    """Each lead is over the baseline that is best in its metric."""
    question = BEATS_BEST_SELLERS
    if "repeats" in summary["baselines"]:
        question = "Does the model beat the best-seller list, and a list of each user's repeats?"
    test = (
        f"Each of {summary['metrics']['users']:,} test users got a list of {LONGEST} items. A hit "
        "is an item on it that the user really chose, in rows that were hidden from training."
    )
    if sampled := summary["config"]["sampled-negatives"]:
        test += f" Only {sampled:,} other items competed with those, which flatters every list."
    detail = sentences(test, figures(hits, score, "with the model"))
    return Answer(question, verdict(hits, score, caveat), detail)


def against_alone(hits: Lead, score: Lead, remarks: Sequence[str], caveat: str = "") -> Answer:
    """The remarks follow the figures."""
    detail = sentences(figures(hits, score, "with the federation"), *remarks)
    return Answer(JOINING, verdict(hits, score, caveat), detail)


def verdict(hits: Lead, score: Lead, caveat: str = "") -> str:
    """One sentence, which claims a difference only where chance does not explain it."""
    users, lists = _hits_change(hits), _score_change(score)
    match hits.verdict, score.verdict:
        case "gain", "loss":
            return f"Mixed{caveat}: {users}, but {lists}."
        case "loss", "gain":
            return f"Mixed{caveat}: {lists}, but {users}."
        case "gain", _:
            return f"Yes{caveat}: {users}."
        case "loss", _:
            return f"No{caveat}: {users}."
        case "tie", "gain":
            return f"In part{caveat}: {lists}, but {_HITS_UNCLEAR}."
        case "tie", "loss":
            return f"No{caveat}: {lists}."
    return f"Unclear{caveat}: this test cannot tell the difference from chance."


def cost(hits: Lead, score: Lead) -> str:
    """What was lost. A loss that could be chance is named too, or it would pass for none."""
    losses = [lead for lead in (hits, score) if lead.difference < 0]
    if not losses:
        return "this test shows no loss"
    lead = next((lead for lead in losses if lead.verdict == "loss"), losses[0])
    change = _hits_change(lead) if lead.key == HITS else _score_change(lead)
    return change + _if_tied(lead)


def _score_change(score: Lead) -> str:
    """Such as "the lists score 4.5% higher"."""
    direction = "higher" if score.difference > 0 else "lower"
    if not score.theirs:
        return f"the lists score {direction}"
    return f"the lists score {_rounded(100 * abs(score.difference) / score.theirs)}% {direction}"


def _hits_change(hits: Lead) -> str:
    """Such as "4.5 more users in 100 get a hit"."""
    amount = _rounded(100 * abs(hits.difference))
    direction = "more" if hits.difference > 0 else "fewer"
    if amount == "1":
        return f"1 {direction} user in 100 gets a hit"
    return f"{amount} {direction} users in 100 get a hit"


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"


def figures(hits: Lead, score: Lead, ours: str) -> str:
    """What a verdict rests on."""
    text = (
        f"{hits.ours:.1%} of the users had a hit {ours}, and {hits.theirs:.1%} {hits.rival}"
        f"{_if_tied(hits)}."
    )
    if score.key == HITS:
        return text
    gain = gain_text(score.ours, score.theirs)
    return (
        f"{text} The {score_name(score.key)} is {score.ours:.4f}, against {score.theirs:.4f} "
        f"{score.rival}{f' ({gain})' if gain else ''}{_if_tied(score)}."
    )


def _if_tied(lead: Lead) -> str:
    if lead.verdict == "tie" and lead.difference:
        return ", a difference that could be chance"
    return ""


def score_name(key: str = HEADLINE) -> str:
    """The deciding metric, for a reader who does not know it."""
    return f"list score ({metric_name(key)})"


def what_stays(summary: Summary) -> Answer:
    """In two sentences: what is never sent, and what protects the rest."""
    noun, privacy, floor = party(summary), summary["privacy"], summary["floor"]
    question = f"What stays with each {noun}?"
    stays = "Who chose what, and the users' ids, are never sent."
    if summary["held-by"] == "site":
        question = "What stays at this site?"
    elif summary["held-by"] == "simulation" and summary["clients"] == 1:
        stays = f"This run had one {noun}, which held all rows."
    elif summary["held-by"] == "simulation":
        stays = "In a real federation, who chose what and the users' ids are never sent."
    if privacy:
        protection = (
            f"What a {noun} sends carries noise, which limits what anyone can learn about one user "
            f"(ε = {privacy['epsilon']:.4g})"
        )
        if privacy["trust"] == "shared":
            protection += f", as long as the other {noun}s add their share of that noise"
        return Answer(question, stays, f"{protection}.")
    if floor["gap"]:
        return Answer(
            question,
            "A user's history may be exposed by this run.",
            "No row and no user's id is sent, but histories may be worked out from the figures "
            f"that are, because {floor['gap']}.",
            warning=True,
        )
    return Answer(
        question,
        stays,
        f"The server gets only totals over all {noun}s, and a count for an item or a pair of items "
        f"only if {floor['min-shared-users']} users or more have it, which hides rare choices but "
        "is no formal guarantee.",
    )
