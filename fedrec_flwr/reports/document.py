"""A page as one HTML file that needs no network and runs no script."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from markupsafe import Markup

from fedrec_flwr.reports.content import Bars, Block, Code, Fact, Lines, Page, Table, cell_text
from fedrec_flwr.reports.style import STYLE
from fedrec_flwr.reports.svg import figure
from fedrec_flwr.reports.tags import tag
from fedrec_flwr.storage import write_bytes

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; """
    """style-src 'unsafe-inline'">"""
)
_WIDTHS = {1: 640, 2: 480, 3: 310}  # of a chart, by how many stand side by side
_FIGURE = re.compile(r"([+-]?[\d.,]+( ?[%a-zA-Z]{1,2})?)?")
_LONG = 40


def write_page(path: Path, page: Page) -> Path:
    """Write the file atomically."""
    sections = {f"part-{n}": s for n, s in enumerate(page.sections, 1) if s.blocks}
    main = tag(
        "main",
        tag("h1", page.title),
        tag("p", page.subtitle, class_="soft"),
        tag("p", page.verdict, class_="verdict"),
        tag("dl", *map(_fact, page.facts), class_="facts"),
        tag("nav", *(tag("a", s.title, href=f"#{name}") for name, s in sections.items())),
        *(
            tag("section", tag("h2", section.title), *_blocks(section.blocks), id=name)
            for name, section in sections.items()
        ),
    )
    head = tag("head", _HEAD, tag("title", page.title), tag("style", Markup(STYLE)))
    write_bytes(
        path, f"<!doctype html>\n{tag('html', head, tag('body', main), lang='en')}\n".encode()
    )
    return path


def _fact(fact: Fact) -> Markup:
    value, detail = tag("dd", fact.value, class_="value"), tag("dd", fact.detail, class_="soft")
    return tag("div", tag("dt", fact.label), value, detail)


def _blocks(blocks: Sequence[Block]) -> Iterator[Markup]:
    """Line charts that follow each other stand side by side."""
    for _, group in itertools.groupby(blocks, type):
        alike = list(group)
        if charts := [block for block in alike if isinstance(block, Lines)]:
            across = 2 if len(charts) == 4 else min(len(charts), 3)
            figures = (figure(chart, _WIDTHS[across]) for chart in charts)
            yield tag("div", *figures, class_=f"charts of-{across}")
        for block in alike:
            if isinstance(block, Bars):
                yield figure(block, _WIDTHS[1])
            elif isinstance(block, Table):
                yield _table(block)
            elif isinstance(block, Code):
                yield tag("pre", block.text)
            elif isinstance(block, str):
                yield tag("p", block)


def _table(table: Table) -> Markup:
    numeric = [
        place > 0
        and all(not isinstance(c := row[place], str) or _FIGURE.fullmatch(c) for row in table.rows)
        for place in range(len(table.columns))
    ]

    def line(kind: str, texts: Sequence[str]) -> Markup:
        cells = (
            tag(kind, text, class_="number" if right else "long" if len(text) > _LONG else None)
            for text, right in zip(texts, numeric, strict=True)
        )
        return tag("tr", *cells)

    body = tag("tbody", *(line("td", [cell_text(cell) for cell in row]) for row in table.rows))
    grid = tag("table", tag("thead", line("th", table.columns)), body)
    parts = [tag("div", grid, class_="scroll"), *([tag("p", table.note)] if table.note else [])]
    if table.folded:
        return tag("details", tag("summary", table.title), *parts)
    return tag("figure", *([tag("figcaption", table.title)] if table.title else []), *parts)
