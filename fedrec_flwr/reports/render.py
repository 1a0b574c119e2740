"""A page as one HTML file that needs no network and runs no script, and a chart as a PNG file."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from fedrec_flwr.data.text import printable
from fedrec_flwr.reports import charts
from fedrec_flwr.reports.content import (
    Bars,
    Block,
    Chart,
    Code,
    Lines,
    Page,
    Ranking,
    Table,
    cell_text,
)
from fedrec_flwr.reports.templates import read_templates
from fedrec_flwr.storage import write_bytes

_WIDTH_ON_A_PAGE = 370  # a phone's, or a third of a wide page
_WIDTH_OF_A_PICTURE = 560
_KINDS: dict[type, str] = {
    Lines: "chart",
    Bars: "chart",
    Ranking: "ranking",
    Table: "table",
    Code: "code",
}


def write_page(path: Path, page: Page) -> Path:
    """Write the file atomically."""
    draw = partial(charts.draw, width=_WIDTH_ON_A_PAGE)
    text = _ENVIRONMENT.get_template("page.html").render(page=page, draw=draw, grouped=_grouped)
    write_bytes(path, text.encode())
    return path


def write_png(path: Path, chart: Chart) -> None:
    """Write the file atomically. It brings its own font, since a server may have none."""
    import font_roboto
    import resvg_py

    drawing = charts.draw(chart, _WIDTH_OF_A_PICTURE)
    svg = _ENVIRONMENT.get_template("picture.svg").render(chart=chart, drawing=drawing)
    fonts = [font_roboto.font_files[name] for name in ("Roboto", "RobotoBold")]
    write_bytes(path, resvg_py.svg_to_bytes(svg, background="white", zoom=2, font_files=fonts))


def _grouped(blocks: Sequence[Block]) -> Iterator[tuple[str, list[Block]]]:
    """Charts or rankings that follow each other stand side by side."""
    for kind, alike in itertools.groupby(blocks, lambda block: _KINDS.get(type(block), "text")):
        yield kind, list(alike)


def _printable(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.DictLoader(read_templates()),
    autoescape=True,
    finalize=_printable,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals["strokes"] = charts.STROKES
_ENVIRONMENT.filters |= {"cell_text": cell_text, "shortened": charts.shortened}
