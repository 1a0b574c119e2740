"""Where the pages' HTML and CSS come from.

Flower's app bundle takes no such files, so under `flwr run` they come from a copy in JSON. After
a change in page/, renew that copy with `python -m fedrec_flwr.reports.templates`.
"""

from __future__ import annotations

import json
from pathlib import Path

_FOLDER = Path(__file__).with_name("page")
BUNDLED = _FOLDER / "bundled.json"


def read_templates() -> dict[str, str]:
    """Jinja2 templates, by file name."""
    files = sorted(file for file in _FOLDER.iterdir() if file.suffix in (".html", ".css", ".svg"))
    if not files:
        return dict(json.loads(BUNDLED.read_text("utf-8")))
    return {file.name: file.read_text("utf-8") for file in files}


if __name__ == "__main__":
    BUNDLED.write_text(json.dumps(read_templates(), indent=1) + "\n", "utf-8")
