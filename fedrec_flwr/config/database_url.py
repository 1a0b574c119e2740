"""Telling a database's URL from a path, and keeping passwords out of it."""

from __future__ import annotations

import re

PASSWORD_VARIABLE = "FEDREC_DB_PASSWORD"
NO_PASSWORD = f"a URL is stored and shown, so it may hold no password. Set {PASSWORD_VARIABLE}"

_URL = re.compile(r"[A-Za-z][\w+]+://")
_PASSWORD = re.compile(r"(?i)^([\w+]+://[^:/]*:).+(?=@)|((?:password|passwd|pwd)(?:=|%3D))[^&]+")


def is_url(data: object) -> bool:
    """Whether this names a database, and not a file."""
    return isinstance(data, str) and bool(_URL.match(data))


def without_password(text: str) -> str:
    """A URL with stars for its password; any other text as it is."""
    return _PASSWORD.sub(r"\1\2***", text) if is_url(text) else text


def holds_password(text: str) -> bool:
    """Whether this is a URL with a password."""
    return is_url(text) and bool(_PASSWORD.search(text))
