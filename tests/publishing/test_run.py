import os
import signal
import sys
from pathlib import Path

import nbformat
import pytest

from coldpac_utils.publishing import PublishingError
from coldpac_utils.publishing.build import run

WAIT = """import os, sys, time
print("kernel", os.getpid(), file=sys.stderr)
time.sleep(3600)"""


def test_run_injects_parameters_on_this_interpreters_kernel(tiny, foreign_kernel):
    tiny.chapter(
        "regression",
        "from myst_nb import glue; glue('share', 1 / 3, display=False)",
        "import sys; print(datasets, seeds, profile, sys.prefix)",
        parameters="datasets = None\nseeds = None  # a = b confuses papermill\nprofile = 'cpu'",
        prose="It is {glue:text}`share:.0%`.",
    )
    options = ["-p", "datasets", "abalone", "-p", "seeds", "0", "--out", "à {part}"]
    result = tiny.coldpac("run", "regression", *options)
    assert result.returncode == 0, result.stderr
    assert "unknown parameter" not in result.stderr
    notebook = nbformat.read("à {part}/regression.ipynb", as_version=4)
    assert notebook.cells[-1].source == "It is 33%."
    assert notebook.cells[-2].outputs[0].text == f"['abalone'] [0] cpu {sys.prefix}\n"


def test_a_misspelt_parameter_is_one_line_and_no_work(tiny):
    tiny.chapter("regression", "open('ran', 'w')", parameters="seeds = None\nprofile = 'cpu'")
    result = tiny.coldpac("run", "regression", "-p", "sedes", "0")
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert "'sedes'" in line and "seeds, profile" in line
    assert os.listdir() == []


def test_a_misspelt_chapter_lists_the_chapters(tiny):
    tiny.chapter("theorem", "1")
    tiny.chapter("regression", "1")
    with pytest.raises(PublishingError, match=r"mean 'regression'.*theorem, regression"):
        run(tiny.book, "regresion", [], Path("out"))


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("import os; os._exit(1)", "kernel died"), ("import sys; sys.exit()", "exited before")],
)
def test_a_chapter_that_stops_without_an_error_still_fails(tiny, cell, cause):
    tiny.chapter("short", cell, "print('the end')")
    with pytest.raises(PublishingError, match=f"'short'.*{cause}"):
        run(tiny.book, "short", [], Path("out"))
    assert not Path("out").exists()


def test_progress_is_live_and_a_kill_leaves_nothing_behind(tiny, tmp_path):
    tiny.chapter("long", WAIT)
    with tiny.start("run", "long") as process:
        try:
            # The cell has an hour to go, so this line can only arrive live.
            line = next(line for line in process.stderr if line.startswith("[long] kernel"))
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.stderr.read().splitlines()[-1] == "coldpac: interrupted."
    assert process.returncode == 130
    with pytest.raises(ProcessLookupError):
        os.kill(int(line.split()[-1]), 0)
    assert os.listdir() == os.listdir(tmp_path / "tmp") == []
