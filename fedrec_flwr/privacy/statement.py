"""What a finished run states about its privacy."""

from __future__ import annotations

from typing import Any

from fedrec_flwr.config import RunConfig


def privacy_statement(config: RunConfig, share: float, noised_values: int) -> dict[str, Any]:
    """The summary's entries, given the share of the budget that was spent."""
    statement: dict[str, Any] = {"privacy": None, "secure-sum": config.masked}
    if budget := config.budget:
        statement["privacy"] = {
            "epsilon": budget.spent(share),
            "delta": budget.delta if budget.mechanism == "gaussian" else 0.0,
            "trust": budget.trust,
            "mechanism": budget.mechanism,
            "unit": "one user, over the whole run",
            "outside-the-guarantee": "the exact test metrics and data fingerprint of a simulation",
        }
    if config.coordinate_epsilon:
        statement["coordinate-noise"] = {
            "coordinate-epsilon": config.coordinate_epsilon,
            "total-epsilon": config.coordinate_epsilon * noised_values,
            "covers": "the FedAvg updates alone; counts, losses and metrics are exact",
        }
    return statement
