import shutil
from pathlib import Path

import pytest

from coldpac_utils.publishing import PublishingError
from coldpac_utils.publishing.destination import Destination


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def publish(tmp_path, out):
    def publish(files, owner="build"):
        finished = tmp_path / "finished"
        shutil.rmtree(finished, ignore_errors=True)
        for name, text in files.items():
            (finished / name).parent.mkdir(parents=True, exist_ok=True)
            (finished / name).write_text(text)
        Destination(out, owner).publish(finished)

    return publish


@pytest.fixture
def visible(out, snapshot):
    return lambda: {name: data.decode() for name, data in snapshot(out).items() if name[0] != "."}


def test_only_its_own_unedited_files_are_replaced_or_removed(publish, out, visible):
    publish({"a": "1", "old/b": "1", "shared/c": "1", "edited": "1"})
    publish({"notebook": "1"}, owner="run")
    (out / "shared" / "notes").write_text("mine")
    (out / "edited").write_text("mine")
    publish({"a": "2"})
    assert visible() == {"a": "2", "notebook": "1", "shared/notes": "mine", "edited": "mine"}
    assert not (out / "old").exists()


@pytest.mark.parametrize(
    ("mine", "reason"), [("a", "edited"), ("b", "not written"), ("c", "not written")]
)
def test_a_clash_changes_nothing(publish, out, snapshot, mine, reason):
    publish({"a": "1", "z": "1"})
    (out / mine).write_text("mine")
    before = snapshot(out)
    with pytest.raises(PublishingError, match=reason):
        publish({"a": "2", "b": "2", "c/d": "2", "z": "2"})
    assert snapshot(out) == before


def test_an_interrupted_publication_can_be_repeated(publish, monkeypatch, visible):
    publish({"a": "1", "b": "1"})
    replace = Path.replace

    def interrupted(source, target):
        if target.name == "b":
            raise KeyboardInterrupt
        return replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupted)
        publish({"a": "2", "b": "2"})
    publish({"a": "3", "b": "3"})
    assert visible() == {"a": "3", "b": "3"}


@pytest.mark.parametrize("record", ['{"format": 1, "fil', '{"format": 2, "files": {}}', "[]"])
def test_an_unreadable_record_is_not_guessed_at(publish, out, visible, record):
    publish({"a": "1"})
    (out / ".coldpac-build.json").write_text(record)
    with pytest.raises(PublishingError, match="damaged or from a newer"):
        publish({"a": "2"})
    assert visible() == {"a": "1"}
