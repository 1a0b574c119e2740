from pathlib import Path

import pandas as pd
import pytest


class Consortium:
    """Writes the members' files, runs the command, and reads what it wrote."""

    def __init__(self, fedrec):
        self._fedrec, self.members, self.options = fedrec, [], []

    def run(self, **texts):
        for name, text in texts.items():
            Path(f"{name}.csv").write_text(text, encoding="utf-8")
        self.members = list(texts) or self.members
        files = (f"{member}={member}.csv" for member in self.members)
        return self._fedrec("catalogue", "out", *files, *self.options)

    def matched(self, **texts):
        """The items that have several codes, each as its codes in order."""
        result = self.run(**texts)
        assert result.exit_code == 0, result.stderr
        items = pd.Series(self.item_of())
        return {" ".join(sorted(c)) for c in items.groupby(items).groups.values() if len(c) > 1}

    def item_of(self):
        tables = [self.read(f"{member}/codes.csv") for member in self.members]
        return dict(pd.concat(tables)[["code", "item"]].to_numpy())

    def doubts(self):
        rows = self.read("review.csv").query("same == ''")[["item", "other item"]].to_numpy()
        return {" ".join(sorted(name.partition("=")[2] for name in row)) for row in rows}

    def read(self, name):
        return pd.read_csv(Path("out", name), dtype=str, keep_default_na=False)


@pytest.fixture
def consortium(fedrec):
    return Consortium(fedrec)
