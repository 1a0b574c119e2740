"""`flwr run .` leaves a daemon behind, and later runs inherit its working directory."""

from __future__ import annotations

from pathlib import Path

from fedrec_flwr.errors import FedrecError

_CLIENT_PACKAGES = ("client_app", "fedrec_flwr")
_ADVICE = "Stop that flower-superlink process (docs/ray.md shows how), and run again."


def check_working_directory(app: Path) -> None:
    """Ray's clients import from it first, so it must not hold other code than the app's."""
    try:
        here = Path.cwd()
    except FileNotFoundError:
        raise FedrecError(
            f"Flower's daemon was started in a folder that no longer exists. {_ADVICE}"
        ) from None
    for package in (name for name in _CLIENT_PACKAGES if (here / name).is_dir()):
        for file in sorted((app / package).rglob("*.py")):
            other = here / file.relative_to(app)
            if not other.is_file() or other.read_bytes() != file.read_bytes():
                raise FedrecError(
                    f"Flower's daemon was started in {here}, so the clients would run {other}, "
                    f"which differs from this app's. {_ADVICE}"
                )
