"""The stated limits on input, far above real use."""

from __future__ import annotations

from fedrec_flwr.errors import FedrecError

LIMITS = {
    "bytes": 8 * 2**30,  # of one file, unpacked
    "rows": 200_000_000,
    "columns": 2_000,
    "users": 50_000_000,
    "items": 5_000_000,
    "attribute values": 256,  # of all user attributes together, and of all item attributes
}


def check_limit(what: str, count: int, where: str) -> None:
    """Refuse `count` of `what` if that is past its limit."""
    if count > LIMITS[what]:
        raise FedrecError(f"{where}: more than the limit of {LIMITS[what]:,} {what}.")
