"""`site.toml`: how the files of one folder are read."""

from __future__ import annotations

import tomllib

from pydantic import Field, ValidationError

from fedrec_flwr.config import explain
from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.text import printable
from fedrec_flwr.errors import FedrecError


class FolderOptions(ReadOptions):
    """Its files are names in that folder, and `*` stands for any text."""

    interactions_file: str | None = None
    orders_file: str | None = None  # if the interactions are the lines of its orders
    order_key: str | None = None
    database: str | None = None  # a URL, in place of the interactions
    max_set_aside: float | None = Field(default=None, ge=0, le=1, strict=True)

    def under(self, given: ReadOptions) -> ReadOptions:
        """The given options, and these where they say nothing."""
        names = ReadOptions.model_fields.keys() - {"users_file", "items_file"}
        unset = {name for name in names if getattr(given, name) is None}
        return given.model_copy(update=self.model_dump(include=unset))


def parse_site_file(name: str, text: str) -> FolderOptions:
    """Read the text of a `site.toml`."""
    try:
        content = tomllib.loads(text)
        positions = {k: str(v) for k, v in content.items() if type(v) is int and "column" in k}
        return FolderOptions.model_validate(content | positions)
    except tomllib.TOMLDecodeError as error:
        raise FedrecError(printable(f"{name}: not valid TOML: {error}.")) from None
    except ValidationError as error:
        raise FedrecError(explain(error, f"{printable(name)}: ")) from None
