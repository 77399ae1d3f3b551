import nbformat
import pytest
from own_files import write_own_files

from coldpac_utils.publishing import PublishingError
from coldpac_utils.publishing.build import run
from coldpac_utils.publishing.sources import Book


@pytest.mark.parametrize(
    ("study", "figures", "words"),
    [("classification", 7, "hold-out"), ("sampling", 2, "λ = 1, from cold")],
)
def test_the_page_has_the_readers_results_and_none_of_ours(
    tmp_path, folders, study, figures, words
):
    given = write_own_files(tmp_path) | {"profile": "quick", "augment": "true"}
    cells = nbformat.read(run(Book.shipped(), study, [*given.items()], tmp_path / "out"), 4).cells
    shown = [output.get("data", {}) for cell in cells for output in cell.get("outputs", [])]
    html = "".join(data.get("text/html", "") for data in shown)
    assert "400 for training and 137 for testing, in 3 classes" in html and words in html
    assert sum("image/png" in data for data in shown) == figures
    text = html + "".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert not any(ours in text for ours in ("Figure", "CIFAR", "MNIST", "stored run", "{glue"))


def test_a_wrong_network_stops_the_command_before_a_kernel_starts(tmp_path, folders, monkeypatch):
    monkeypatch.setattr("coldpac_utils.publishing.build.execute", None)
    given = write_own_files(tmp_path, "def build(): pass")
    with pytest.raises(PublishingError, match=r"Return an nn\.Module"):
        run(Book.shipped(), "classification", [*given.items()], tmp_path / "out")
