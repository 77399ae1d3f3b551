"""Builds the whole book, or runs one chapter."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import jupytext
import nbformat

from coldpac_utils.plots import NARROW_FOLDER
from coldpac_utils.publishing import PublishingError, parameters
from coldpac_utils.publishing.destination import Destination
from coldpac_utils.publishing.documents import References, as_document
from coldpac_utils.publishing.execute import Job, execute
from coldpac_utils.publishing.pictures import offer_narrow_versions
from coldpac_utils.publishing.render import render
from coldpac_utils.publishing.sources import Book
from coldpac_utils.publishing.terminal import say

_OWN_PAGES = Path(__file__).with_name("own_pages")
# Imports and figures make many small objects, which Python would search for garbage too often.
_STARTUP = "import gc, os; gc.set_threshold(10_000); os.environ[{!r}] = {!r}; del gc, os"


def build(
    book: Book, out: Path, *, profile: str | None = None, only: Sequence[str] | None = None
) -> Path:
    """Execute every chapter afresh, write the HTML to `out`, and return its first page.

    `only` builds a draft of some pages, listed in `_toc.yml` or not. Their links to the rest
    cannot resolve, so Sphinx's warnings are then shown but do not fail the build.
    """
    pages, toc = book.pages(), book.settings("_toc.yml")
    if only:
        pages, toc = list(only), {"format": "jb-book", "root": only[0]}
        if only[1:]:
            toc["chapters"] = [{"file": page} for page in only[1:]]
    jobs = [_job(book, page, profile) for page in pages if book.is_chapter(page)]
    destination = Destination(out, "build")
    destination.check([*(f"{page}.html" for page in pages), "search.html", "_static/basic.css"])

    # The experiments take longest, so they start first.
    jobs.sort(key=lambda job: not parameters.is_experiment(job.name, job.notebook))
    with tempfile.TemporaryDirectory(prefix="coldpac-") as scratch:
        (narrow := Path(scratch, "narrow")).mkdir()
        executed = execute(jobs, _STARTUP.format(NARROW_FOLDER, str(narrow)))
        say(f"Rendering {len(pages)} pages")
        html = render(book, executed, Path(scratch), toc=toc, strict=not only)
        offer_narrow_versions(html, narrow)
        destination.publish(html)
    return out / f"{pages[0]}.html"


def run(book: Book, chapter: str, given: Sequence[tuple[str, str]], out: Path) -> Path:
    """Execute one chapter with the given parameters, and return the notebook written to `out`."""
    chapter = chapter.removeprefix("book/").removesuffix(".md")
    notebook = _notebook(book, chapter, {name for name, _ in given})
    job = Job(chapter, notebook, parameters.resolve(chapter, notebook, given))
    stem = chapter.replace("/", "-")
    destination = Destination(out, f"run-{stem}")
    destination.check([f"{stem}.ipynb"])

    executed = as_document(execute([job])[chapter], chapter, References(book))
    with tempfile.TemporaryDirectory(prefix="coldpac-") as scratch:
        nbformat.write(executed, Path(scratch, f"{stem}.ipynb"))
        destination.publish(Path(scratch))
    return out / f"{stem}.ipynb"


def _notebook(book: Book, chapter: str, given: set[str]) -> nbformat.NotebookNode:
    """A reader's own study has a page of its own, since our text is about our results."""
    if given & {"data", "network"} and (page := _OWN_PAGES / f"{chapter}.md").is_file():
        return jupytext.read(page, fmt="md:myst")
    chapters = book.chapters()
    if chapter not in chapters:
        raise PublishingError(
            f"There is no chapter '{chapter}'. {parameters.suggestion(chapter, chapters)}"
        )
    return book.notebook(chapter)


def _job(book: Book, chapter: str, profile: str | None) -> Job:
    notebook = book.notebook(chapter)
    scaled = profile is not None and parameters.is_experiment(chapter, notebook)
    given = [("profile", str(profile))] if scaled else []
    return Job(chapter, notebook, parameters.resolve(chapter, notebook, given))
