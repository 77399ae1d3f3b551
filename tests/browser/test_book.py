"""The built book in headless Chromium, from file://. Run `make browser`."""

import json
import os
import shutil
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urldefrag, urlparse
from urllib.request import url2pathname

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import sync_playwright

from coldpac_utils.publishing.sources import Book

BOOK = Book.shipped()
HTML = Path(os.environ.get("COLDPAC_HTML", "_build/html")).resolve()
WITH_SLIDERS = {"index", "proposition", "classification"}
UNRENDERED = r"""() => {
    const found = [...document.querySelectorAll('.math:not(:has(mjx-container)), mjx-merror')];
    found.push(...document.querySelectorAll('mjx-mtext[style*="red"]'));
    const prose = document.querySelector('article').cloneNode(true);
    prose.querySelectorAll('pre, code, script, style, .math').forEach(node => node.remove());
    const source = prose.textContent.match(/\$[^$\s][^$]{0,40}\$|\\[a-z]{3,}|\{(glue|ref|eq)/g);
    return [...found.map(node => node.textContent), ...(source ?? [])];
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


def broken(link):
    address, fragment = urldefrag(link)
    path = Path(url2pathname(urlparse(address).path))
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
    if BOOK.is_chapter(name):
        [download] = (link for link in links if link.endswith(".ipynb"))
        cells = json.loads(Path(url2pathname(urlparse(download).path)).read_bytes())["cells"]
        assert len(cells) == len(BOOK.notebook(name).cells) or "injected" in str(cells)

    controls = page.locator(".coldpac-sliders :is(input, select)").all()
    assert bool(controls) == (name in WITH_SLIDERS)
    plot = page.locator(".coldpac-sliders > svg")
    for control in controls:
        before = plot.inner_html()
        if control.evaluate("control => control.length") == 1:
            continue  # a menu with nothing else to choose
        control.press("ArrowDown")
        assert before != plot.inner_html() and "NaN" not in plot.inner_html()
    assert faults == []
    page.close()
