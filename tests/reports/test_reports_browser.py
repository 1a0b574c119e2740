"""A consortium's pages in Chromium, on a phone and on paper."""

import re
import shutil

import pandas as pd
import pypdfium2
import pytest

import fedrec_flwr
from fedrec_flwr.experiments.compare import compare
from fedrec_flwr.reports.run import write_report
from fedrec_flwr.runs.folder import RunFolder

MEMBERS = ("east", "west", "north-" + "w" * 60)
A4_WIDTH = 718  # pixels, inside margins of 1 cm
PAGES = ["consortium", "member", "comparison"]
# The text of whatever reaches past the window or past its card.
CUT_OFF = """() => [...document.querySelectorAll("main *:not(svg *, .plot)")].filter(element => {
    const box = element.getBoundingClientRect();
    const card = element.parentElement.closest(".card")?.getBoundingClientRect();
    return box.width && box.right > (card ? card.right : innerWidth);
}).map(element => element.textContent)"""


@pytest.fixture(scope="module")
def shops(small_data, tmp_path_factory):
    """Each member sells two thirds of the items, and has half of those in stock."""
    folder = tmp_path_factory.mktemp("shops")
    rows, items = (pd.read_csv(small_data / f"{name}.csv") for name in ("interactions", "items"))
    (folder / "public").mkdir()
    for name in ("items.csv", "schema.toml"):
        shutil.copy(small_data / name, folder / "public")
    for number, name in enumerate(MEMBERS):
        (folder / name).mkdir()
        sold = items[items["item"] % 3 != number]
        sold = sold.assign(in_stock=sold["item"] % 2)
        sold.to_csv(folder / name / "items.csv", index=False)
        own = rows[(rows["user"] % 3 == number) & rows["item"].isin(sold["item"])]
        own.to_csv(folder / name / "interactions.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def run(shops, tmp_path_factory):
    out = tmp_path_factory.mktemp("consortium") / "run"
    return fedrec_flwr.train(shops, partition="sites", rounds=1, out=out, progress=False)


@pytest.fixture(scope="module")
def pages(shops, run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    member = RunFolder(shutil.copytree(run.path, folder / "member"))
    own = {"held-by": "site", "per-client": {"east": run.summary["per-client"]["east"]}}
    member.write_summary(member.read_summary() | own)
    settings = {"data": shops, "partition": "sites", "rounds": 0, "epsilon": 3, "out": folder / "c"}
    return {
        "consortium": run.path / "report.html",
        "member": write_report(member),
        "comparison": compare(settings, seeds=2, centralised=False).folder / "report.html",
    }


def unfold(page):
    for title in page.locator("summary").all():
        title.click()


@pytest.mark.parametrize("name", PAGES)
def test_a_phone_opens_on_the_verdict_and_nothing_is_cut_off(page, pages, name):
    page.goto(pages[name].as_uri())
    first = page.locator("article").first
    assert "best-seller" in first.inner_text() and "had a hit" in first.inner_text()
    assert first.bounding_box()["y"] + first.bounding_box()["height"] < 740
    tables = page.locator("table")
    assert 0 < page.locator("table:visible").count() < tables.count()
    unfold(page)
    assert page.locator("table:visible").count() == tables.count()
    assert page.evaluate(CUT_OFF) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_phone_shows_a_member_s_name_together_with_its_gain(page, pages, run):
    page.goto(pages["consortium"].as_uri())
    for name, entry in run.summary["per-client"].items():
        row = page.locator("tr", has=page.get_by_text(name, exact=True))
        row.scroll_into_view_if_needed()
        gain = f"{entry['gain']['ndcg@20'] / entry['alone']['ndcg@20']:+.1%}"
        for text in (name, gain):
            box = row.get_by_text(text, exact=True).bounding_box()
            assert 0 <= box["x"] <= 360 - box["width"] and 0 <= box["y"] <= 740 - box["height"]


@pytest.mark.parametrize("name", PAGES)
def test_paper_holds_every_cell_of_every_table(page, pages, name):
    page.set_viewport_size({"width": A4_WIDTH, "height": 1000})
    page.emulate_media(media="print", color_scheme="dark")
    page.goto(pages[name].as_uri())
    assert page.evaluate(CUT_OFF) == []
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    paper = page.pdf(format="A4", margin=dict.fromkeys(("top", "right", "bottom", "left"), "1cm"))
    printed = "".join(one.get_textpage().get_text_bounded() for one in pypdfium2.PdfDocument(paper))
    letters = re.sub(r"[\W_]", "", printed)
    cells = page.locator("td").all_text_contents()
    assert len(cells) > 100
    assert [cell for cell in cells if re.sub(r"[\W_]", "", cell) not in letters] == []


def test_one_epsilon_gives_a_bar_for_each_figure(page, pages):
    page.goto(pages["comparison"].as_uri())
    chart = page.locator("figure", has_text="NDCG@20 at ε = 3")
    results = pd.read_csv(pages["comparison"].with_name("results.csv")).query("epsilon == 3")
    for column, use in (("ndcg@20", "own rows"), ("shared-only ndcg@20", "shared model only")):
        label = chart.locator("text.label", has_text=use)
        assert float(label.text_content().split()[-1]) == pytest.approx(
            results[column].item(), abs=1e-4
        )
    bars = chart.locator("path[stroke-width='14']").all()
    assert len(bars) >= 4 and all(bar.evaluate("bar => bar.getTotalLength()") > 10 for bar in bars)


def test_each_example_holds_only_what_its_member_sells(shops, run):
    assert {example["member"] for example in run.summary["examples"]} == set(MEMBERS)
    for example in run.summary["examples"]:
        sold = pd.read_csv(shops / example["member"] / "items.csv").query("in_stock == 1")["title"]
        assert len(example["items"]) == 5 and {example["liked"], *example["items"]} <= {*sold}
