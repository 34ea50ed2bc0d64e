import csv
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
