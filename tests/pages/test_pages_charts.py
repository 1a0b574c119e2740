from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from fedrec_flwr.reports.axes import round_axis, tick_text
from fedrec_flwr.reports.content import BLUE, ORANGE, Bars, Level, Lines, Series, Spread
from fedrec_flwr.reports.curves import thinned
from fedrec_flwr.reports.png import write_png
from fedrec_flwr.reports.svg import figure

values = st.floats(-4096, 4096)


@given(values, values)
def test_an_axis_covers_its_range_with_a_few_distinct_ticks(one, other):
    low, high = sorted((one, other))
    axis = round_axis(low, high)
    assert -1e-9 <= axis.place(low) <= axis.place(high) <= 1 + 1e-9
    assert 2 <= len(set(map(tick_text, axis.ticks))) == len(axis.ticks) <= 9


@given(st.lists(values, min_size=1, max_size=8))
def test_points_can_be_read_off_the_drawn_axis(ys):
    series = Series("a", [(x, Spread(y)) for x, y in enumerate(ys)])
    drawing = ElementTree.fromstring(figure(Lines("t", "x", [series]), 400))
    labels = [t.text for t in drawing.iter("text") if t.get("text-anchor") == "end"]
    ticks = [float(label.replace(",", "")) for label in labels]
    heights = [float(line.get("y1")) for line in drawing.findall(".//line[@class='grid']")]
    read = np.interp(
        [-float(c.get("cy")) for c in drawing.iter("circle")], np.negative(heights), ticks
    )
    assert read == pytest.approx(ys, abs=0.002 * (ticks[-1] - ticks[0]))


def test_a_logarithmic_axis_spaces_equal_ratios_equally():
    series = Series("a", [(x, Spread(1.0)) for x in (1, 3, 9)])
    chart = Lines("t", "x", [series], x_ticks=(1, 3, 9), log_x=True)
    a, b, c = (
        float(c.get("cx")) for c in ElementTree.fromstring(figure(chart, 400)).iter("circle")
    )
    assert b - a == pytest.approx(c - b, abs=0.2) and b > a


@given(st.integers(0, 900), st.integers(2, 200))
def test_thinning_keeps_both_ends(count, most):
    entries = list(range(count))
    kept = thinned(entries, most)
    assert len(kept) <= most and kept == sorted(set(kept))
    assert kept[:1] == entries[:1] and kept[-1:] == entries[-1:]


def test_bars_start_from_zero_and_names_are_not_formulas(tmp_path):
    chart = Bars(
        r"$\no$", [Level(r"$\bad{$ 映画", Spread(0.4), BLUE), Level("b", Spread(0.1), ORANGE)]
    )
    drawing = ElementTree.fromstring(figure(chart, 400))
    assert [rect.get("width") for rect in drawing.iter("rect")] == ["100.00%", "25.00%"]
    write_png(tmp_path / "bars.png", chart)
    pixels = imread(tmp_path / "bars.png")[..., :3]
    blue, orange = ((abs(pixels - to_rgb(c)) < 0.01).all(-1).sum(1).max() for c in (BLUE, ORANGE))
    assert blue / orange == pytest.approx(4, rel=0.05)
