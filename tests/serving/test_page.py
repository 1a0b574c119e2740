"""The page and the API's documentation, in Chromium, with no network but the service."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

TOKEN = "a-secret-of-enough-length"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    expect.set_options(timeout=30_000)
    only_loopback = [
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--no-proxy-server",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=only_loopback)


@pytest.fixture
def page(browser):
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("requestfailed", lambda request: problems.append(request.url))
    yield page
    assert problems == []
    page.close()


@pytest.mark.parametrize("width", [1100, 360])
def test_picked_titles_give_a_list_with_reasons_and_stay_text(page, http, shop, width):
    page.set_viewport_size({"width": width, "height": 740})
    page.goto(str(http.base_url))
    page.get_by_label("Items").fill("<b>bold")
    page.locator("#found button").click()
    titles = page.locator("#list li span")
    expect(titles).to_have_text(shop.recommend(liked="12", k=10)["title"].tolist())
    expect(page.locator("#list")).to_contain_text("Because you had <b>Bold</b> <img")
    assert page.locator("b, img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width

    page.locator("#picked button").click()
    page.get_by_label("User").fill("7")
    own = shop.recommend("7", 10)
    expect(titles).to_have_text(own["title"].tolist())
    page.get_by_role("button", name="Similar").first.click()
    expect(titles).to_have_text(shop.similar(own["item"][0], 10)["title"].tolist())
    page.get_by_label("User").fill("nobody")
    expect(page.locator("#note")).to_have_text("The data has no user nobody.")


def test_the_page_asks_for_the_token_and_the_docs_load(page, serving, shop):
    with serving(shop.path, FEDREC_TOKEN=TOKEN) as http:
        page.goto(str(http.base_url))
        page.get_by_label("Token").fill(TOKEN)
        expect(page.locator("#list li")).to_have_count(10)
        page.get_by_role("link", name="API").click()
        expect(page.locator(".opblock")).to_have_count(7)
