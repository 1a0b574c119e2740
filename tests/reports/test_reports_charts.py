from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageColor

from fedrec_flwr.reports.charts import draw
from fedrec_flwr.reports.content import BLUE, ORANGE, Bars, Level, Lines, Series, Spread
from fedrec_flwr.reports.curves import cutoff_chart, look_up, thinned
from fedrec_flwr.reports.render import write_png


def drawn(chart):
    return ElementTree.fromstring(draw(chart, 400).svg)


def read_off(drawing, side, pixels):
    """The values at these places, going by nothing but an axis's grid lines and their labels."""
    ticks = drawing.findall(f".//g[@class='axis {side}']/g")
    sign, name = (-1, "y1") if side == "left" else (1, "x1")
    places, values = zip(
        *sorted(
            (
                sign * float(tick.find("line").get(name)),
                float(tick.findtext("text").replace(",", "")),
            )
            for tick in ticks
        ),
        strict=True,
    )
    assert 2 <= len(set(values)) == len(values) <= 10
    slope, offset = np.polyfit(places, values, 1)
    return [slope * sign * float(pixel) + offset for pixel in pixels], values[-1] - values[0]


@given(st.lists(st.floats(-1e12, 1e12) | st.floats(0, 1), min_size=1, max_size=25))
def test_points_can_be_read_off_the_drawn_axes(ys):
    series = Series("a", [(x, Spread(y)) for x, y in enumerate(ys)])
    drawing = drawn(Lines("t", "x", [series]))
    for side, name, values in (("left", "cy", ys), ("bottom", "cx", range(len(ys)))):
        read, span = read_off(drawing, side, [dot.get(name) for dot in drawing.iter("circle")])
        assert read == pytest.approx(list(values), abs=0.01 * span)


def test_a_deviation_is_a_whisker_to_both_sides():
    drawing = drawn(Lines("t", "x", [Series("a", [(1, Spread(5.0, 2.0))], ORANGE)]))
    whisker = drawing.findall(f".//path[@stroke='{ORANGE}']")[-1].get("d").split()
    assert read_off(drawing, "left", whisker[2::3])[0] == pytest.approx([3, 7], abs=0.01)


def test_a_logarithmic_axis_spaces_equal_ratios_equally():
    series = Series("a", [(x, Spread(1.0)) for x in (1, 3, 9)])
    drawing = drawn(Lines("t", "x", [series], x_ticks=(1, 3, 9), log_x=True))
    a, b, c = (float(dot.get("cx")) for dot in drawing.iter("circle"))
    assert b - a == pytest.approx(c - b, abs=0.2) and b > a


@pytest.mark.parametrize(
    "chart",
    [
        Bars("t", []),
        Lines("t", "x", []),
        Lines("t", "x", [Series("a", [])], x_ticks=[3], log_x=True),
    ],
)
def test_a_chart_whose_runs_all_failed_has_axes_and_no_dots(chart):
    drawing = drawn(chart)
    assert drawing.findall(".//g[@class='tick']") and not list(drawing.iter("circle"))


@given(st.integers(0, 900), st.integers(2, 200))
def test_thinning_keeps_both_ends(count, most):
    entries = list(range(count))
    kept = thinned(entries, most)
    assert len(kept) <= most and kept == sorted(set(kept))
    assert kept[:1] == entries[:1] and kept[-1:] == entries[-1:]


def test_the_model_s_line_shows_beside_an_equal_one(tmp_path):
    metrics = look_up({"ndcg@5": 0.1, "ndcg@10": 0.3, "ndcg@20": 0.2})

    def pixels_of(*colours):
        write_png(tmp_path / "a.png", cutoff_chart("ndcg", [("", c, metrics) for c in colours]))
        pixels = np.asarray(Image.open(tmp_path / "a.png").convert("RGB"))[:700]  # no legend
        return {c: (pixels == ImageColor.getrgb(c)).all(-1).sum() for c in colours}

    for order in ((BLUE, ORANGE), (ORANGE, BLUE)):
        assert all(shown > pixels_of(c)[c] / 2 for c, shown in pixels_of(*order).items())


def test_a_picture_s_bars_start_from_zero_and_its_names_stay_text(tmp_path):
    name = "</text><rect width='9999' height='9999' style='fill:red'/>&\x00 映画"
    chart = Bars(name, [Level(name, Spread(0.4), BLUE), Level("b", Spread(0.1), ORANGE)])
    write_png(tmp_path / "bars.png", chart)
    pixels = np.asarray(Image.open(tmp_path / "bars.png").convert("RGB"))
    blue, orange, red = (
        (pixels == ImageColor.getrgb(colour)).all(-1).sum(1).max()
        for colour in (BLUE, ORANGE, "red")
    )
    assert blue / orange == pytest.approx(4, rel=0.03) and not red
    assert (pixels[:50] < 60).all(-1).sum() > 500, "the title is not drawn"
