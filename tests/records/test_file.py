import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from coldpac_utils.publishing.cli import main
from coldpac_utils.records import file

VERSION_1 = Path(__file__).with_name("certificates-v1")
NAMES = ["holdout", "single_draw", "gibbs"]


def content_of(name):
    return json.loads((VERSION_1 / f"{name}.json").read_bytes())


@pytest.fixture
def check(tmp_path, capsys):
    """Run `coldpac check` on some content, and return its status and what it printed."""

    def run(content, *, sealed=False):
        if sealed:
            content = content | {"checksum": file.checksum(content)}
        encoded = content if isinstance(content, bytes) else json.dumps(content).encode()
        (tmp_path / "c.json").write_bytes(encoded)
        return main(["check", str(tmp_path / "c.json")]), "".join(capsys.readouterr())

    return run


def test_the_command_needs_no_torch_and_says_what_it_cannot_see():
    script = (
        "import sys; from coldpac_utils.publishing.cli import main; sys.modules['torch'] = None"
    )
    command = [sys.executable, "-c", f"{script}; sys.exit(main())", "check"]
    said = subprocess.check_output([*command, VERSION_1 / "single_draw.json"], text=True)
    checked, unseen = said.split("Checked:")[1].split("Not checked")
    assert "bound follows" in checked and "single_draw.posterior.safetensors" in checked
    assert "digest" in unseen and "density ratio" in unseen


@pytest.mark.parametrize("name", NAMES)
def test_version_1_opens_and_is_written_again_as_it_was(name, tmp_path):
    record, digest = file.read(VERSION_1 / f"{name}.json")
    assert record.bound == pytest.approx(content_of(name)["bound"], rel=1e-12)
    file.write(tmp_path / "again.json", record, digest)
    assert file.read(tmp_path / "again.json") == (record, digest)


def leaves(content):
    """Each value that is no container, as (its holder, its key)."""
    for key in list(content) if isinstance(content, dict) else range(len(content)):
        if isinstance(content[key], dict | list):
            yield from leaves(content[key])
        else:
            yield content, key


@pytest.mark.parametrize("name", NAMES)
def test_any_changed_value_is_noticed_without_a_traceback(name, check):
    content = content_of(name)
    for holder, key in leaves(content):
        value = holder[key]
        nearby = value * 0.9999 + 1e-9 if type(value) is float else 2 * (value or 1)
        for other in (nearby, None if value is not None else "text", 0 if value else -1):
            holder[key] = other
            status, said = check(content)
            assert status == 1 and said.startswith("coldpac: "), (key, other)
        holder[key] = value
    assert check(content)[0] == 0


@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("holdout", ["bound"], 0.01),
        ("holdout", ["answered"], 0.99),
        ("holdout", ["groups", 1, "bound"], 0.01),
        ("holdout", ["delta"], 0.001),
        ("single_draw", ["draw", "scored"], 10**6),
        ("single_draw", ["draw", "log_ratio"], 500),
        ("gibbs", ["posterior", "kl"], 500),
        ("gibbs", ["choices", "priors"], 9),
    ],
)
def test_the_bound_is_recomputed_whatever_the_checksum(name, path, value, check):
    holder = content = content_of(name)
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    status, said = check(content, sealed=True)
    assert status == 1 and "its own numbers give" in said


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_editor_may_save_it_again(encoding, check):
    text = json.dumps(content_of("single_draw"), indent=4, sort_keys=True, ensure_ascii=False)
    assert ".0,\n" in text
    assert check(text.replace(".0,\n", ",\n").replace("\n", "\r\n").encode(encoding))[0] == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not valid JSON"),
        (b"\x80\x04pickle", "not valid JSON"),
        ((VERSION_1 / "gibbs.json").read_bytes()[:500], "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b" " * (2**20 + 1), "too large"),
        ([1], "no certificate"),
        (content_of("gibbs") | {"format_version": 2, "more": 1}, "Upgrade coldpac"),
        (content_of("gibbs") | {"bound": float("nan")}, "not a finite number"),
        (content_of("gibbs") | {"groups": []}, "$.groups"),
        (content_of("gibbs") | {"method": "holdout"}, "$.posterior"),
        (content_of("gibbs") | {"mc_delta": 0.5}, "no part of delta"),
    ],
    ids=range(11),
)
def test_a_bad_file_gets_a_short_refusal(content, message, check):
    status, said = check(content)
    assert status == 1 and message in said and len(said) < 500


def test_a_missing_file_or_another_posterior_is_named(tmp_path, capsys):
    assert main(["check", str(tmp_path / "gibbs.json")]) == 1
    shutil.copy(VERSION_1 / "gibbs.json", tmp_path)
    assert main(["check", str(tmp_path / "gibbs.json")]) == 0
    (tmp_path / "gibbs.posterior.safetensors").write_bytes(b"other")
    assert main(["check", str(tmp_path / "gibbs.json")]) == 1
    said = capsys.readouterr()
    assert (
        "no file" in said.err and "not the posterior" in said.err and "belongs beside" in said.out
    )


def test_a_files_text_cannot_steer_the_terminal(check):
    status, said = check(content_of("gibbs") | {"assumptions": ["\x1b[2Jall is well"]}, sealed=True)
    assert status == 0 and "\x1b" not in said and "all is well" in said
