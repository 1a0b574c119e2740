"""Markup from nested calls. Whatever is not itself a tag is escaped, so text stays text."""

from __future__ import annotations

from markupsafe import Markup, escape

from fedrec_flwr.data.text import printable


def tag(name: str, /, *children: str, **attributes: object) -> Markup:
    """An element. `class_` and `stroke_width` give `class` and `stroke-width`; None is left out."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(_attribute_text(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    inner = "".join(c if isinstance(c, Markup) else escape(printable(c)) for c in children)
    return Markup(f"<{name}{pairs}>{inner}</{name}>")


def _attribute_text(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else printable(str(value))
