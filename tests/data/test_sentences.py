import pytest

from coldpac_utils.data import DataUnavailable, identify, is_local, load_sentences

CLEAN = '"nan\t0\nnull\t1\ncrème brûlée\t1\n'


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.setenv("COLDPAC_DATA", str(tmp_path))

    def save(text):
        for split in ("train", "test"):
            (tmp_path / f"sst2_{split}.tsv").write_bytes(text.encode())

    return save


def test_text_stays_text(save):
    save(CLEAN)
    expected = [['"nan', 0], ["null", 1], ["crème brûlée", 1]]
    assert is_local("sst2") and load_sentences("sst2").train.to_numpy().tolist() == expected


def test_the_fingerprint_follows_the_values_and_not_the_saving(save):
    prints = []
    for text in (CLEAN, "\ufeff" + CLEAN.replace("\n", "\r\n"), CLEAN.replace("\t0", "\t1")):
        save(text)
        prints.append(identify("sst2").fingerprint)
    assert prints[0] == prints[1] != prints[2]


@pytest.mark.parametrize("text", ["", "sentence\tlabel\n" + CLEAN, "fine,1\n", CLEAN + "a\tb\t1\n"])
def test_another_layout_is_refused_with_the_right_one(save, text):
    save(text)
    with pytest.raises(ValueError, match=r"sst2_train.tsv cannot be read.*a tab"):
        load_sentences("sst2")


def test_a_missing_file_says_where_it_belongs(save):
    assert not is_local("sst2")
    with pytest.raises(DataUnavailable, match=r"sst2_train\.tsv.*COLDPAC_DATA"):
        load_sentences("sst2")
