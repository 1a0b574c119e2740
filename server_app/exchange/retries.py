"""The one policy for an exchange that has lost a client."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from fedrec_flwr.system.progress import Progress
from server_app.exchange.federation import ClientsLost, Federation

Result = TypeVar("Result")
_MOST_ATTEMPTS = 5


class Retries:
    """Before each attempt, lost clients may rejoin. Too few clients or too many failures end it."""

    def __init__(
        self, federation: Federation, progress: Progress, needed: int, wait: bool = True
    ) -> None:
        self._federation, self._progress = federation, progress
        self._needed, self._wait = needed, wait
        self.failures: list[str] = []  # in a row; whoever goes on after a success clears them

    def attempt(self, what: str, step: Callable[[], Result]) -> Result | None:
        """The step's result, or `None` if it is discarded."""
        self._federation.gather(self._needed, self._wait)
        try:
            return step()
        except ClientsLost as error:
            self.failures.append(str(error))
            if len(self.failures) >= _MOST_ATTEMPTS:
                raise ClientsLost(f"{_MOST_ATTEMPTS} attempts in a row failed. {error}") from error
            self._progress.say(f"{what} is discarded. {error}")
            return None
