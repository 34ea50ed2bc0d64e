import csv
import re
import shutil
from xml.etree import ElementTree

import pyarrow as pa
import pytest

import phenoloom
from phenoloom.synthetic.icu import icu_cohort

AWKWARD = {
    "vancomycin": "<script>document.title = 'run'</script>",
    "norepinephrine": "$x_1$ and $\\nothing$",
    "aspirin": "=1+1",
    "furosemide": '" onmouseover="x {{ 7 * 7 }}',
}


@pytest.fixture(scope="module", params=["static", "temporal"])
def out(request, tmp_path_factory):
    folder, cohort = tmp_path_factory.mktemp("report"), icu_cohort(400)
    labels = pa.array([AWKWARD.get(label, label) for label in cohort.events["label"].to_pylist()])
    events = cohort.events.drop_columns("label").append_column("label", labels)
    names = {1: AWKWARD["aspirin"], 2: AWKWARD["vancomycin"], 3: AWKWARD["norepinephrine"]}
    phenoloom.run(events, model=request.param, rank=8, folds=2, names=names, out=folder)
    return folder


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def test_the_page_is_offline_quiet_and_searchable(out, browser):
    page, events, address = (
        browser.new_page(viewport={"width": 1280, "height": 720}),
        [],
        (out / "report.html").as_uri(),
    )
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)
    page.on("request", lambda request: events.append(request.url))
    page.goto(address)
    assert page.title() != "run"
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280

    cards = page.locator("#phenotypes .card:visible")
    for query, label in [
        ("r6521", "septic shock"),
        ("SEPTIC shock", "septic shock"),
        *((text, text) for text in AWKWARD.values()),
    ]:
        page.fill("#search", query)
        assert 0 < cards.count() < 8
        assert label in page.locator(".hit").first.inner_text()
    page.fill("#search", "no such code")
    assert page.inner_text("#found") == "0 of 8 phenotypes match."
    page.fill("#search", "")
    assert cards.count() == 8
    assert [event for event in events if not str(event).startswith("data:")] == [address]


@pytest.fixture
def page(out, browser):
    with browser.new_page(viewport={"width": 1280, "height": 720}) as page:
        page.goto((out / "report.html").as_uri())
        yield page


SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll("main *")]
    .filter(each => each.checkVisibility() && [...each.childNodes].some(node => node.data?.trim()))
    .map(each => parseFloat(getComputedStyle(each).fontSize) * each.currentCSSZoom))"""
SMALLEST_FIGURE = """() => Math.min(...[...document.images]
    .map(image => image.getBoundingClientRect().width / image.naturalWidth))"""


def test_a_phone_shows_everything_at_a_readable_size(page):
    page.set_viewport_size({"width": 390, "height": 844})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.evaluate(SMALLEST_TEXT) >= 12 and page.evaluate(SMALLEST_FIGURE) >= 0.8
    assert page.locator("#trust .big").bounding_box()["y"] < 844
    for cell in page.locator(".overview tr:last-child td:visible").all():
        box = cell.bounding_box()
        assert box["x"] + box["width"] <= 390
    page.locator(".overview a").nth(2).click()
    title = page.locator("#phenotype-3 h3")
    assert title.evaluate(
        "e => { const b = e.getBoundingClientRect(); return e.contains(document.elementFromPoint(b.x + 5, b.y + 5)) }"
    )


def test_back_and_the_focus_follow_a_link(page):
    address, link = page.url, page.locator(".overview a").last
    link.focus()
    before = page.evaluate("scrollY")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("#phenotype-"))
    assert "#" + page.evaluate("document.activeElement.id") == link.get_attribute("href")
    assert 0 <= page.locator(".card:target").bounding_box()["y"] < 200
    page.go_back()
    assert page.url == address
    page.wait_for_function(f"() => scrollY == {before}")


def test_search_needs_every_word_and_puts_the_best_first(page):
    cards = page.locator("#phenotypes .card:visible")
    first = page.locator("#phenotypes .card").first.locator("tr[data-code]")
    words = [first.nth(row).get_attribute("data-code").split()[0] for row in (0, 1)]
    page.fill("#search", " ".join(words))
    assert page.locator("#phenotype-1 .hit").count() >= 2
    page.fill("#search", f"{words[0]} nothing-has-this")
    assert cards.count() == 0

    page.fill("#search", "5")  # in codes, and in no name
    shares = cards.evaluate_all(
        "cards => cards.map(card => Math.max(...[...card.querySelectorAll('.hit')].map(hit => hit.dataset.share)))"
    )
    assert len(shares) > 1 and shares == sorted(shares, reverse=True) and shares[-1] >= 0.05


def test_the_box_and_the_cards_agree_after_back(page):
    page.fill("#search", "no such code")
    page.locator(".overview a").first.click()
    assert page.locator("#phenotype-1").is_visible() and page.input_value("#search") == ""
    page.fill("#search", "no such code")
    page.goto("about:blank")
    page.go_back()
    assert bool(page.input_value("#search")) == (page.locator("#phenotypes .card:visible").count() == 0)


def test_print_is_nine_points_and_loses_nothing_silently(page):
    page.fill("#search", "no such code")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 1017})  # A4 within its margins
    assert page.evaluate(SMALLEST_TEXT) >= 12 and page.evaluate(SMALLEST_FIGURE) >= 0.99
    assert page.evaluate("document.documentElement.scrollWidth") <= 688
    assert page.locator("#phenotypes .card:visible").count() == page.locator(".overview a").count()


def test_links_stay_inside_a_notebooks_frame(out, browser):
    with browser.new_page() as page:
        page.set_content('<iframe sandbox="allow-scripts"></iframe>')
        page.eval_on_selector(
            "iframe", "(frame, html) => frame.srcdoc = html", (out / "report.html").read_text("utf-8")
        )
        frame = page.frame_locator("iframe")
        frame.locator(".overview a").last.click()
        assert frame.locator(".card:focus").count() == 1


def test_every_figure_is_both_svg_and_pdf(out):
    svgs = list((out / "figures").glob("*.svg"))
    assert {"flow", "phenotypes", "stability"} <= {svg.stem for svg in svgs}
    assert all(svg.with_suffix(".pdf").read_bytes().startswith(b"%PDF") for svg in svgs)


def test_labels_stay_text_in_the_figures(out):
    texts = list(ElementTree.parse(out / "figures" / "phenotypes.svg").getroot().itertext())
    assert {"1. =1+1", f"2. {AWKWARD['vancomycin']}", f"3. {AWKWARD['norepinephrine']}"} <= set(texts)


@pytest.mark.parametrize("name", ["phenotypes.csv", "names.csv"])
def test_no_cell_of_a_table_is_a_formula(out, name):
    cells = {
        cell for row in csv.reader((out / name).read_text(encoding="utf-8").splitlines()) for cell in row
    }
    assert "'=1+1" in cells and "=1+1" not in cells
    assert AWKWARD["vancomycin"] in cells
