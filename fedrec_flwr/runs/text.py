"""A run's result as plain text: its metrics beside the baselines', and what to type next."""

from __future__ import annotations

import json
import os
import shlex
from pathlib import Path

from fedrec_flwr.data.description import describe_set_aside
from fedrec_flwr.data.text import printable
from fedrec_flwr.evaluation.gain import verdict_of
from fedrec_flwr.evaluation.metrics import CUTOFFS, HEADLINE, LIST_KEYS, LIST_METRICS
from fedrec_flwr.runs import gain_text
from fedrec_flwr.runs.per_client import has_members
from fedrec_flwr.summary import Floor, RankingKey, Summary, continued_run

# The summary's entries that hold metrics, with their labels.
RANKINGS: dict[RankingKey, str] = {
    "metrics": "",
    "metrics-shared-only": "shared only",
    "metrics-before-fedavg": "before FedAvg",
    "metrics-earlier": "earlier model",
    "metrics-alone": "each client alone",
}
LEFT_OUT = "FedAvg's result is left out of the lists: it gained nothing on the validation rows."
_MOST_CLIENTS = 20  # that are printed one by one


def describe_run(summary: Summary, folder: Path) -> str:
    """What `fedrec train` prints at the end."""
    config, where = summary["config"], _typed(folder)
    left_out = summary.get("fedavg-left-out")
    kept = "" if left_out else f" (round {summary['best-round']} kept)"
    lines = [
        f"{config['model']} on {summary['data']}, {summary['clients']:,} clients: "
        f"{summary['exchanges']} exchanges, {summary['rounds']} FedAvg rounds{kept}, "
        f"{summary['train-seconds']:.1f} s",
        *([LEFT_OUT] if left_out else []),
        *describe_course(summary),
        *describe_lost_rows(summary),
        describe_privacy(summary),
        f"Traffic per client: {summary['bytes-up-per-client'] / 1e6:.1f} MB up, "
        f"{summary['bytes-down-per-client'] / 1e6:.1f} MB down",
        "",
        describe_test(summary),
        *_table(summary),
        *_warning(summary),
        *_clients(summary),
        "",
        f"The run is in {folder}; see report.html there. Next:",
    ]
    if summary["held-by"] == "server":
        lines.append(f"  at a site: fedrec recommend SITE/fedrec/runs/{summary['run']} --all")
        lines.append(f"  here: fedrec recommend {where} --liked ITEM")
    else:
        lines.append(f"  fedrec recommend {where} {user_options(summary)}")
    return "\n".join(map(printable, lines))


def user_options(summary: Summary) -> str:
    """How `fedrec recommend` names one of the run's users."""
    if summary["held-by"] == "simulation" and summary["config"]["partition"] == "sites":
        return "--site NAME --user ID"
    return "--user ID"


def describe_course(summary: Summary) -> list[str]:
    """What was unusual about the training, a sentence each."""
    lines = _describe_log(summary)
    lost, dropouts = summary.get("lost-rounds", 0), summary.get("dropouts")
    if lost or dropouts:
        cause = f"; clients dropped out {dropouts:,} times" if dropouts else ""
        lines.append(f"{lost} of {summary['rounds']} rounds were lost{cause}.")
    if models := summary.get("client-models"):
        lines.append(
            f"The strategy ended with {models:,} models for the clients; each is tested and served "
            "with its own."
        )
    return lines


def _describe_log(summary: Summary) -> list[str]:
    log, lines = summary.get("log"), []
    if log and log["continues"]:
        adds = "adds its new rows as a batch" if log["new-rows"] else "has no new rows to add"
        weights = "is trained again" if log["trained"] else "keeps its trained weights"
        lines.append(f"This run continues the log of {log['continues']}, {adds}, and {weights}.")
    elif log and log["rebuild"]:
        lines.append("These rows were released before, so this run begins a new log with noise.")
    if not summary.get("all-rows", True):
        lines.append(
            "This model has not learned from the test rows. For one to serve, use split=none."
        )
    elif "all-rows" in summary and summary["metrics"].get("users"):
        lines.append("The test rows joined the model after the test.")
    if hold := summary.get("held-back"):
        lines.append(f"This run has not promoted itself in its folder of runs. {hold['reason']}")
    return lines


def describe_lost_rows(summary: Summary) -> list[str]:
    """A sentence, if a site has set rows aside."""
    if "set-aside" not in summary:
        return []
    text = describe_set_aside(summary["set-aside"])
    return [text] if text else []


def describe_privacy(summary: Summary) -> str:
    """One line on what protects the users."""
    parts = ["secure sum" if summary["secure-sum"] else "no secure sum"]
    if privacy := summary["privacy"]:
        parts.append(
            f"epsilon {privacy['epsilon']:.4g} and delta {privacy['delta']:g} for one user over "
            f"the whole run ({privacy['mechanism']}, trust={privacy['trust']})"
        )
    elif noise := summary.get("coordinate-noise"):
        parts.append(
            f"epsilon {noise['coordinate-epsilon']:g} per coordinate and round, which totals "
            f"{noise['total-epsilon']:.3g} and covers {noise['covers']}"
        )
    if cap := summary.get("max-epsilon"):
        parts.append(f"{cap['left']:.4g} of this site's max-epsilon of {cap['limit']:g} is left")
    if not privacy:
        parts.append(_floor_text(summary["floor"]))
    return f"Privacy: {'; '.join(parts)}"


def _floor_text(floor: Floor) -> str:
    if floor["gap"]:
        return f"the floor does not hold, as {floor['gap']}, so a user's history may be exposed"
    return (
        f"no item, pair of items or attribute value is opened unless {floor['min-shared-users']} "
        "users have it, which is not differential privacy"
    )


def _best_baseline(summary: Summary) -> str | None:
    """By NDCG@20. A baseline that is trained as the model is no rival to itself."""
    scores = {name: m[HEADLINE] for name, m in summary["baselines"].items() if HEADLINE in m}
    scores.pop(summary["config"]["model"], None)
    return max(scores, key=scores.__getitem__, default=None)


def _ties_with(summary: Summary, baseline: str) -> bool:
    """Whether the model's NDCG@20 is within noise of a baseline's. Format 1 cannot tell."""
    interval = summary.get("lead-intervals", {}).get(baseline)
    return interval is not None and verdict_of(interval) == "tie"


def _warning(summary: Summary) -> list[str]:
    best, own = _best_baseline(summary), summary["metrics"].get(HEADLINE)
    if best is None or own is None:
        return []
    tie, theirs = _ties_with(summary, best), summary["baselines"][best][HEADLINE]
    if own >= theirs and not tie:
        return []
    outcome = "ties, within noise, with" if tie else "is worse than"
    figures = f"NDCG@20 {own:.4f} against {theirs:.4f}"
    return [f"On this test the model {outcome} the {best} baseline: {figures}."]


def why_no_metrics(summary: Summary) -> str:
    """Empty if the summary has them."""
    if summary["metrics"].get("users"):
        return ""
    if summary["privacy"] and summary["held-by"] == "server" and summary["split"] != "none":
        return "under a budget, the metrics stay in each site's own run folder"
    if summary.get("tested-clients") == 0:
        return "a client was lost in the test, so there are no metrics over all clients"
    return "there were no test rows, so there are no metrics"


def describe_test(summary: Summary) -> str:
    """One line on how the metrics were measured, or why there are none."""
    if cause := why_no_metrics(summary):
        return f"{_test_rows(summary)}: {cause}."
    text = f"{_test_rows(summary)}, {_test_users(summary)}, ranked {_candidates(summary)}"
    if summary["privacy"]:
        text += "; exact, so outside the privacy guarantee"
    return text


def _test_rows(summary: Summary) -> str:
    if continued_run(summary):
        return "The new rows"
    text = "The test file" if summary["split"] == "test-file" else f"Split {summary['split']}"
    if date := summary["config"].get("split-date"):
        text += f" from {date}"
    return text


def _test_users(summary: Summary) -> str:
    text = f"{summary['metrics']['users']:,} test users"
    tested = summary.get("tested-clients", summary["clients"])
    if summary["held-by"] == "site":
        text += " of this site"
    elif tested < summary["clients"]:
        text += f" of {tested} clients"
    if rate := summary.get("test-sample"):
        text += f" (a random {100 * rate:.3g}% of them; test-users=all tests everyone)"
    return text


def _candidates(summary: Summary) -> str:
    if "test-items" in summary:
        text = "over the items that have rows"
    elif sampled := summary["config"]["sampled-negatives"]:
        text = f"among {sampled} sampled negatives"
    elif summary["held-by"] == "site":
        text = "over what it sells"
    elif summary["held-by"] == "server" or summary["config"]["partition"] == "sites":
        text = "over what each site sells"
    else:
        text = "over the whole catalogue"
    if summary["split"] == "cold-items":
        text += ", among held-out items only"
    return text


def how_to_resume(folder: Path, deployed: bool = False) -> str:
    """The advice that follows a failure."""
    setting = f"resume={json.dumps(str(folder), ensure_ascii=False)}"
    by_flower = f"flwr run with -c {shlex.quote(setting)}"
    by_fedrec = "" if deployed else f"fedrec train --resume {_typed(folder)}, or "
    return printable(f"To go on: {by_fedrec}{by_flower}")


def _typed(folder: Path) -> str:
    here = Path(os.getcwd())
    return shlex.quote(str(folder.relative_to(here) if here in folder.parents else folder))


def rankings_of(summary: Summary) -> dict[str, dict[str, float]]:
    """The metrics of the model, and of all that it is set beside, by their labels."""
    log = summary.get("log")
    columns = {
        label or summary["config"]["model"]: summary[key]
        for key, label in RANKINGS.items()
        if key in summary
        and (key != "metrics-before-fedavg" or summary["rounds"])
        and (key != "metrics-earlier" or (log and log["trained"]))
    }
    return columns | {n: metrics for n, metrics in summary["baselines"].items() if n not in columns}


def _table(summary: Summary) -> list[str]:
    if not summary["metrics"].get("users"):
        return []
    columns = rankings_of(summary)
    keys_of = {name: [f"{name}@{k}" for k in CUTOFFS] for name in LIST_METRICS}
    keys_of |= {key: [key] for key in summary["metrics"] if key not in (*LIST_KEYS, "users")}
    rows = [["", *columns], ["", *["  ".join(f"@{k:<5}" for k in CUTOFFS)] * len(columns)]]
    for name, keys in keys_of.items():
        cells = ["  ".join(f"{m[key]:.4f}" for key in keys if key in m) for m in columns.values()]
        rows.append([name, *cells])
    return _aligned(rows)


def _clients(summary: Summary) -> list[str]:
    """Dealt shares are alike, so without their gains the spread says all."""
    per_client, lines = summary.get("per-client", {}), list[str]()
    if summary["held-by"] == "site":
        lines += map(gain_text.describe_own_gain, per_client.values())
    else:
        named = summary["held-by"] == "server" or has_members(summary["config"]["partition"])
        named |= "metrics-alone" in summary
        if named and 0 < len(per_client) <= _MOST_CLIENTS:
            lines += ["NDCG@20 of each client's own users"]
            lines += _aligned(gain_text.client_table(per_client))
        lines += [gain_text.describe_spread(summary), gain_text.describe_verdicts(per_client)]
    lines += [gain_text.describe_weak_alone(per_client), gain_text.why_no_gain(summary)]
    lines = list(filter(None, lines))
    return ["", *lines] if lines else []


def _aligned(rows: list[list[str]]) -> list[str]:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
