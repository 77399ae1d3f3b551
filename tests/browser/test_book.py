"""The built book in headless Chromium, from file://. Run `make browser`."""

import json
import os
import re
import shutil
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urldefrag, urlparse
from urllib.request import url2pathname

import nbformat
import pytest
from bs4 import BeautifulSoup
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from coldpac_utils.publishing.execute import Job, execute
from coldpac_utils.publishing.sources import Book

BOOK = Book.shipped()
HTML = Path(os.environ.get("COLDPAC_HTML", "_build/html")).resolve()
WITH_SLIDERS = {"index", "proposition", "bayes", "classification"}
NUMBERS = {"figcaption .caption-number": r"\*\*Figure (\d+)\.", ".eqno": r"\\tag\{(\d+)\}"}
UNRENDERED = r"""() => {
    const found = [...document.querySelectorAll('.math:not(:has(mjx-container)), mjx-merror')];
    found.push(...document.querySelectorAll('mjx-mtext[style*="red"]'));
    const prose = document.querySelector('article').cloneNode(true);
    prose.querySelectorAll('pre, code, script, style, .math').forEach(node => node.remove());
    const source = prose.textContent.match(/\$[^$\s][^$]{0,40}\$|\\[a-z]{3,}|\{(glue|ref|eq)/g);
    return [...found.map(node => node.textContent), ...(source ?? [])];
}"""
# Whatever the reader would have to scroll sideways to see.
CUT_OFF = """() => [...document.querySelectorAll('article :is(table, img, div.math mjx-math)')]
    .filter(node => node.getBoundingClientRect().right > innerWidth)
    .map(node => `${Math.round(node.getBoundingClientRect().width)} px: `
        + (node.closest('mjx-container') ?? node).textContent.replace(/\\s+/g, ' ').slice(0, 60))"""
# Tables that have lost a column, to a scroll bar or by being stacked.
INCOMPLETE = """() => [...document.querySelectorAll('article table')]
    .filter(t => t.matches('.stacked') || t.offsetWidth > t.parentElement.clientWidth)
    .map(t => t.textContent.replace(/\\s+/g, ' ').slice(0, 80))"""
# On a wider screen the theme slides its sidebars in, and the tables are fitted a frame later.
SETTLED = """async () => {
    const frame = () => new Promise(requestAnimationFrame);
    await frame();
    const moving = document.getAnimations().filter(each => each instanceof CSSTransition);
    await Promise.allSettled(moving.map(each => each.finished));
    for (let count = 0; count < 3; count++) await frame();
}"""
# Tries every setting of a figure's controls, and lists those that hide a curve or lack a scale.
POOR_SETTINGS = """root => {
    const inputs = [...root.querySelectorAll('input, select')];
    const settings = Object.keys(JSON.parse(root.querySelector('script').textContent).frames);
    return settings.filter(setting => {
        setting.split(',').forEach((value, i) => (inputs[i].value = value));
        inputs[0].dispatchEvent(new Event('input'));
        const plot = root.querySelector(':scope > svg > svg');
        if (!plot) return true;
        const {x, y, width, height} = plot.viewBox.baseVal;
        const inView = p => p.x >= x && p.x <= x + width && p.y >= y && p.y <= y + height;
        const hidden = curve => [...curve.points].filter(inView).length < 3;
        const ticks = root.querySelectorAll('text[text-anchor=end]').length;
        return ticks < 3 || [...plot.querySelectorAll('polyline')].some(hidden);
    });
}"""


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    program = os.environ.get("COLDPAC_CHROMIUM") or next(
        filter(None, map(shutil.which, names)), None
    )
    assert program, "Install Chromium, or name it in COLDPAC_CHROMIUM."
    assert (HTML / "index.html").exists(), "Run make book first."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@cache
def anchors(path):
    return {tag["id"] for tag in BeautifulSoup(path.read_bytes(), "html.parser").select("[id]")}


def on_disk(address):
    return Path(url2pathname(urlparse(address).path))


def smallest_text(image):
    """Its height on the screen in pixels."""
    address, width = image.evaluate("image => [image.currentSrc, image.clientWidth]")
    with Image.open(on_disk(address)) as png:
        return float(png.info["Smallest text"]) * width / png.width


def broken(link):
    address, fragment = urldefrag(link)
    path = on_disk(address)
    return not path.is_file() or bool(fragment and unquote(fragment) not in anchors(path))


@pytest.mark.parametrize("name", BOOK.pages())
def test_a_page_is_whole_offline_and_fits_a_phone(browser, name):
    page, faults = browser.new_page(viewport={"width": 390, "height": 800}, offline=True), []
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))
    page.on("requestfailed", lambda request: faults.append(request.url))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.goto((HTML / f"{name}.html").as_uri())
    page.evaluate("window.MathJax?.startup?.promise")
    assert faults == [] and page.evaluate(UNRENDERED) == []
    images = page.eval_on_selector_all(
        "article img", "all => all.map(i => [i.naturalWidth, i.alt])"
    )
    assert all(width and " " in alt for width, alt in images)
    links = set(page.eval_on_selector_all("a[href]", "all => all.map(a => a.href)"))
    assert [link for link in links if link.startswith("file:") and broken(link)] == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate(CUT_OFF) == []
    if BOOK.is_chapter(name):
        [download] = (link for link in links if link.endswith(".ipynb"))
        cells = json.loads(on_disk(download).read_bytes())["cells"]
        prose = "".join("".join(c["source"]) for c in cells if c["cell_type"] == "markdown")
        assert len(cells) >= len(BOOK.notebook(name).cells) and "{glue" not in prose
        for numbers, in_notebook in NUMBERS.items():
            shown = re.findall(r"\d+", " ".join(page.locator(numbers).all_text_contents()))
            assert re.findall(in_notebook, prose) == shown

    controls = page.locator(".coldpac-sliders :is(input, select)").all()
    assert bool(controls) == (name in WITH_SLIDERS)
    plot = page.locator(".coldpac-sliders > svg")
    for control in controls:
        before = plot.inner_html()
        if control.evaluate("control => control.length") == 1:
            continue  # a menu with nothing else to choose
        control.press("ArrowDown")
        assert before != plot.inner_html() and "NaN" not in plot.inner_html()
    for figure in page.locator(".coldpac-sliders").all():
        assert figure.evaluate(POOR_SETTINGS) == []

    # Tabs and folds are opened, so that their figures and tables have a size.
    page.add_style_tag(content=".sd-tab-content { display: block !important }")
    page.eval_on_selector_all("article details", "all => all.forEach(d => (d.open = true))")
    assert min(map(smallest_text, page.locator("article img").all()), default=10) >= 10
    page.set_viewport_size({"width": 1280, "height": 800})
    page.evaluate(SETTLED)
    assert page.evaluate(INCOMPLETE) == []
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate(INCOMPLETE) == []
    assert faults == []
    page.close()


@pytest.fixture
def opened(browser):
    page = browser.new_page(viewport={"width": 390, "height": 800}, offline=True)
    yield lambda name: (page.goto((HTML / f"{name}.html").as_uri()), page)[1]
    page.close()


def test_after_back_a_figure_follows_its_controls(opened):
    page = opened("classification")
    menu, plot = (
        page.locator(".coldpac-sliders select").first,
        page.locator(".coldpac-sliders > svg"),
    )
    menu.select_option(index=1)
    chosen = plot.inner_html()
    opened("references").go_back()
    expect(menu).to_have_value("1")
    expect(plot).to_have_js_property("innerHTML", chosen)


def test_a_wide_table_is_stacked_on_a_phone_and_keeps_its_headings(opened):
    page = opened("api/samples")
    table = page.locator("table.dataframe", has_text="divergences")
    expect(table.locator("thead")).to_be_hidden()
    cells = table.locator("tbody tr").first.locator("td")
    labels = cells.evaluate_all("all => all.map(cell => cell.dataset.label)")
    assert labels == table.locator("thead th").all_text_contents()[1:]
    page.set_viewport_size({"width": 1280, "height": 800})
    expect(table.locator("thead")).to_be_visible()


def test_search_works_from_disk(opened):
    page, faults = opened("search"), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.goto(f"{page.url}?q=offline")
    expect(page.locator("#search-results")).to_contain_text("Search finished")
    expect(page.locator("#search-results a", has_text="Installing").first).to_be_visible()
    assert faults == []


def test_search_lands_on_a_section_of_a_chapter(opened):
    page, word = opened("search"), "Maurer"
    page.goto(f"{page.url}?q={word}")
    page.locator("#search-results a").first.click()
    page.wait_for_url("**/*#*")
    page.evaluate("window.MathJax?.startup?.promise")  # The formulas above it change its place.
    expect(page.locator("section:target")).to_contain_text(word)
    expect(page.locator("section:target > :is(h2, h3)")).to_be_in_viewport()
    assert "/api/" not in page.url


def test_on_paper_each_tab_stands_under_its_name(opened):
    page = opened("classification")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    parts = page.locator(".sd-tab-label, .sd-tab-content").all()
    tops = [part.bounding_box()["y"] for part in parts]
    assert tops and tops == sorted(set(tops))
    expect(parts[0]).to_have_css("break-after", "avoid")


def test_the_drawer_closes_on_the_chosen_section(opened):
    page = opened("bayes")
    page.locator(".secondary-toggle:visible").click()
    page.locator(".bd-sidebar-secondary a[href='#exercises']").click()
    expect(page.locator(".bd-sidebar-secondary")).not_to_be_in_viewport()


def test_a_notebook_saved_from_disk_runs(opened, tmp_path):
    page = opened("pretrained")
    with page.expect_download() as started:
        page.locator("a[href$='.ipynb']").evaluate("link => link.click()")
    started.value.save_as(tmp_path / started.value.suggested_filename)
    notebook = nbformat.read(tmp_path / "pretrained.ipynb", as_version=4)
    assert "data:image/png" in "".join(cell.source for cell in notebook.cells)
    cells = execute([Job("download", notebook)])["download"].cells
    assert "With probability at least" in str([cell.get("outputs") for cell in cells])


LOADING_PYTHON = 120_000  # milliseconds


class LiveCell:
    def __init__(self, page, words):
        root = page.locator(".coldpac-live", has=page.locator("textarea", has_text=words))
        self.code, self.status = root.get_by_role("textbox"), root.get_by_role("status")
        self.button = root.get_by_role("button", name=re.compile("Run|Stop"))
        self.reset = root.get_by_role("button", name="Reset")
        self.printed = self.code.text_content()

    def run(self, code, words):
        self.code.fill(code)
        self.button.click()
        expect(self.status).to_contain_text(words, timeout=LOADING_PYTHON)


@pytest.fixture
def without_runtime(opened, tmp_path):
    """Proposition 1's page, in a copy of the book where the runtime cannot be fetched."""
    without = shutil.ignore_patterns("live-runtime.js")
    shutil.copytree(HTML / "_static", tmp_path / "_static", ignore=without)
    shutil.copy(HTML / "proposition.html", tmp_path)
    return opened(tmp_path / "proposition")


def test_a_step_is_judged_after_a_failed_load_and_a_runaway_cell(without_runtime, tmp_path):
    page, asked = without_runtime, []
    page.on("request", lambda request: asked.append(request.url[:5]))
    step = LiveCell(page, "slope = h")
    step.run(step.printed, "try again")
    shutil.copy(HTML / "_static" / "live-runtime.js", tmp_path / "_static")
    step.run("while True: pass", "Running")
    step.button.click()
    expect(step.status).to_have_text("Stopped.")

    step.reset.click()
    step.button.dblclick()
    expect(step.status).to_contain_text("This step holds", timeout=LOADING_PYTHON)
    step.code.press("End")
    step.code.press("1")
    expect(step.status).to_be_empty()
    step.run(step.printed.replace("(2 * n", "(n"), "the difference is 0.5")
    expect(step.status.locator(".fails")).to_contain_text("This step fails at")
    expect(step.status.locator("mjx-container")).to_have_count(2)
    step.reset.click()
    expect(step.status).to_be_empty()
    step.run("slope = lamda", "Did you mean lam?")

    # A verdict that arrives after an edit is about other code, so it is not shown.
    step.run(
        f"import time\nend = time.time() + 1\nwhile time.time() < end: pass\n{step.printed}",
        "Running",
    )
    step.code.fill("slope = 0")
    expect(step.status).to_be_empty(timeout=LOADING_PYTHON)

    exercise = LiveCell(page, "h_j =")
    exercise.run(exercise.printed, "Not yet")
    exercise.run("answer = noise_var / (lam * h_j + noise_var / prior_var)", "Right.")
    assert set(asked) <= {"file:", "data:"}


def test_edits_survive_a_reload_until_reset(opened):
    page = opened("corollary")
    assert not page.evaluate("'coldpacRuntime' in window")
    edited, other = (LiveCell(page, words) for words in ("moment = 1", "log_bracket ="))
    edited.code.fill("moment = 2")
    page.reload()
    expect(edited.code).to_have_value("moment = 2")
    expect(other.code).to_have_value(other.printed)
    edited.reset.click()
    expect(edited.code).to_have_value(edited.printed)
    page.reload()
    expect(edited.code).to_have_value(edited.printed)


def test_a_book_built_without_the_runtime_says_how_to_get_it(without_runtime, tmp_path):
    (tmp_path / "_static" / "live-runtime.js").write_text("window.coldpacRuntime = null;")
    LiveCell(without_runtime, "slope = h").run("slope = 1", "coldpac runtime")
