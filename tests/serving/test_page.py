"""The page and the API's documentation, in Chromium, with no network but the service."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pandas as pd
import pytest
from playwright.sync_api import expect

import fedrec_flwr

TOKEN = "a-secret-of-enough-length"
PHONE = 360
NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
MARKUP = "<b>Bold</b> <img src=x onerror=alert(1)>" + "W" * 70
TITLES = {"i0": "Star Wars", "i1": "Les Misérables", "i2": MARKUP, "i3": "Twin", "i18": "Twin"}
TITLES |= {f"i{n}": f"A Lodestar {n}" for n in range(31, 56)} | {"i14": "Lone Star"}


@pytest.fixture(scope="module")
def run(write_store, train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    items = pd.read_csv(file := write_store(folder / "data") / "items.csv")
    items.assign(title=items["item"].map(TITLES).fillna(items["title"])).to_csv(file, index=False)
    return train(folder / "data", out=folder / "run")


@pytest.fixture(scope="module")
def service(serving, run):
    with serving(run.path) as client:
        yield client


@pytest.fixture
def opened(page, service):
    page.goto(str(service.base_url))
    expect(page.locator("#list li")).to_have_count(10)
    return page


def shows(page, lists):
    assert len(lists)
    expect(page.locator("#list .title")).to_have_text(lists["title"].tolist())


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


@pytest.mark.parametrize("width", [1100, PHONE])
def test_picked_titles_give_a_list_with_reasons_and_stay_text(opened, run, width):
    page = opened
    page.set_viewport_size({"width": width, "height": 740})
    page.get_by_label("User").fill("nobody")
    expect(page.locator("#note")).to_have_text("The data has no user nobody.")
    page.get_by_label("Items").fill("<b>bold")
    page.locator("#found .title").dblclick(delay=100, position={"x": 20, "y": 15})
    shows(page, run.recommend(liked="i2", k=10))
    expect(page.locator("#picked button")).to_have_text([MARKUP])
    expect(page.get_by_label("Items")).to_be_focused()
    expect(page.locator("#list")).to_contain_text("Because you had <b>Bold</b> <img")
    assert page.locator("b, img").count() == 0


def test_all_is_done_by_keyboard(opened, run):
    page, search = opened, opened.get_by_label("Items")
    press(page, "Tab", "Tab", "u", "1", "Tab")
    page.keyboard.type("miserables\n")
    shows(page, run.recommend("u1", 10, liked="i1"))
    expect(search).to_be_focused()
    page.keyboard.type("star")
    press(page, "ArrowDown")
    expect(page.locator("#found button").first).to_be_focused()
    press(page, "ArrowUp")
    expect(search).to_be_focused()
    press(page, "ArrowDown")
    expect(page.locator("#found button").first).to_be_focused()
    press(page, "ArrowDown", "Enter")
    shows(page, own := run.recommend("u1", 10, liked=["i1", "i14"]))
    expect(search).to_be_focused()

    page.keyboard.type("star wars")
    press(page, "ArrowDown")
    expect(page.locator("#found button").first).to_be_focused()
    press(page, "ArrowRight", "Enter")
    shows(page, run.similar("i0", 10))
    press(page, "Enter")  # on Back
    shows(page, own)
    page.get_by_role("button", name="Remove Les Misérables").focus()
    press(page, "Enter", "Enter")
    shows(page, run.recommend("u1", 10))
    expect(search).to_be_focused()


def test_search_ranks_words_counts_matches_and_tells_twins_apart(opened):
    page, found = opened, opened.locator("#found .title")
    page.get_by_label("Items").fill("star")
    expect(page.locator("#matches")).to_have_text("The first 20 of 27 matches.")
    assert found.all_inner_texts()[:2] == ["Star Wars", "Lone Star"]
    page.get_by_role("button", name="Show more").click()
    expect(found).to_have_count(27)
    expect(page.locator("#matches")).to_have_text("27 matches.")
    expect(page.locator("#more")).to_be_hidden()
    page.get_by_label("Items").fill("twin")
    expect(found).to_have_count(2)
    notes = sorted(page.locator("#found .soft").all_inner_texts())
    assert notes == ["id i18 · kind: lamp · price: 11", "id i3 · kind: kettle · price: 33.5"]


def test_filters_repeats_and_the_way_back_from_similar(opened, run):
    page, where = opened, {"price": {"<": 40}}
    page.get_by_label("User").fill("u1")
    page.get_by_label("Filter").select_option("price")
    page.get_by_label("Comparison").select_option("<")
    page.get_by_label("Value").press_sequentially("40\n")
    shows(page, own := run.recommend("u1", 10, where=where))
    page.locator("#list button").first.dblclick(delay=100)
    shows(page, like := run.similar(own["item"][0], 10, where=where))
    page.locator("#list button").first.click()
    shows(page, run.similar(like["similar"][0], 10, where=where))
    page.go_back()
    shows(page, like)
    page.get_by_role("button", name="Back").click()
    shows(page, own)
    page.get_by_role("button", name="Remove price < 40").click()
    page.get_by_label("Repeats").select_option("only")
    shows(page, again := run.recommend("u1", 10, repeats="only"))
    expect(page.get_by_text("Had before")).to_have_count(len(again))


def test_a_hung_or_stopped_service_takes_the_list_away_until_it_is_back(opened):
    page, rows, held = opened, opened.locator("#list li"), []
    page.evaluate(
        "const t = AbortSignal.timeout; AbortSignal.timeout = () => t.call(AbortSignal, 500); 0"
    )
    for fault, words in (
        (lambda route: held.append(route), "has not answered"),
        (lambda route: route.abort(), "cannot be reached"),
        (lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"), "status 502"),
    ):
        page.route("**/*", fault)
        if words != "status 502":  # which the page must notice by itself
            page.get_by_label("User").fill(words)
        expect(page.locator("#problem")).to_contain_text(words)
        expect(rows).to_have_count(0)
        while held:
            held.pop().abort()
        page.unroute("**/*")
    page.evaluate("AbortSignal.timeout = () => undefined; 0")
    expect(rows).to_have_count(10)
    expect(page.locator("#problem")).to_be_empty()


def test_sites_have_their_own_codes_and_a_stale_service_says_so(
    page, serving, write_store, train, fedrec
):
    for seed, name in enumerate(("east", "north", "west")):
        write_store(f"sites/{name}", prefix=name[0], seed=seed)
    members = [f"{file.parent.name}={file}" for file in Path("sites").glob("*/items.csv")]
    assert fedrec("catalogue", "sites", *members).exit_code == 0
    run = train("sites", partition="sites", train_alone=False)
    north = run.site("north")
    with serving(run.path, "--poll", 0.05) as http:
        page.goto(str(http.base_url))
        expect(page.get_by_label("Site")).to_have_value("east")
        page.get_by_label("User").fill("north/u1")
        expect(page.get_by_label("Site")).to_have_value("north")
        page.get_by_label("Items").press_sequentially("tent model 50\n")
        shows(page, own := north.recommend("u1", 10, liked="n50"))
        expect(page.locator("#list")).to_contain_text("Because you had lamp model")
        page.locator("#list button").first.click()
        shows(page, north.similar(own["item"][0], 10))
        Path("sites/north/interactions.csv").write_text("broken\n")
        expect(page.locator("#state")).to_contain_text("stale")


@contextmanager
def behind_nginx(port):
    """Gives its own port. `/shop/` passes the public host name on."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        own = probe.getsockname()[1]
    folders = "".join(
        f"{n}_temp_path t;" for n in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    Path("nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; "
        f"{folders} server {{ listen 127.0.0.1:{own}; location / {{ return 404; }} location /shop/ "
        f"{{ proxy_pass http://127.0.0.1:{port}/; proxy_set_header Host $host; }} }} }}"
    )
    with subprocess.Popen([NGINX, "-p", Path.cwd(), "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            while not Path("nginx.pid").exists():
                assert nginx.poll() is None
                time.sleep(0.01)
            yield own
        finally:
            nginx.terminate()


@pytest.mark.skipif(NGINX is None, reason="nginx is not installed")
def test_the_page_and_the_docs_work_with_a_token_under_a_proxy_s_prefix(page, serving, run):
    with serving(run.path, FEDREC_TOKEN=TOKEN) as http, behind_nginx(http.base_url.port) as port:
        headers = {"Host": "shop.example", "Authorization": f"Bearer {TOKEN}"}
        url = f"http://127.0.0.1:{port}/shop/recommend?user=u1"
        reply = httpx.get(url, headers=headers, trust_env=False).json()
        assert [row["item"] for row in reply["items"]] == run.recommend("u1")["item"].tolist()

        page.goto(f"http://shop.example:{port}/shop/")
        expect(page.locator("#problem")).to_have_text("Enter the service's token.")
        page.get_by_label("Token").fill(TOKEN[:-1])
        expect(page.locator("#problem")).to_have_text("The token is wrong.")
        page.get_by_label("Token").fill(TOKEN)
        shows(page, run.recommend(liked=[], k=10))

        page.set_viewport_size({"width": 1100, "height": 900})
        page.get_by_role("link", name="API").click()
        expect(page.locator(".opblock")).to_have_count(8)
        expect(page.locator(".info")).to_contain_text(fedrec_flwr.__version__)
        page.get_by_role("button", name="Authorize").first.click()
        page.locator(".modal-ux input").fill(TOKEN)
        with page.expect_response("**/openapi.json"):
            page.get_by_role("button", name="Apply credentials").click()
        # The dialog may come back once the docs have loaded again.
        page.add_locator_handler(
            page.locator(".modal-ux .close-modal"), lambda close: close.click()
        )
        page.locator("#operations-default-post_similar").click()
        page.get_by_role("button", name="Try it out").click()
        with page.expect_response("**/shop/similar") as tried:
            page.get_by_role("button", name="Execute").click()
        assert len(tried.value.json()["items"]) == 5
