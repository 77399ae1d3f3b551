import subprocess

from coldpac_utils.runs.provenance import describe_code


def test_the_code_record_follows_the_library_alone(tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
        command = ["git", "-C", tmp_path, *identity, "-c", "commit.gpgsign=false", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    package = tmp_path / "package"
    (package / "plots").mkdir(parents=True)
    (package / "formula.py").write_text("x = 1")
    assert describe_code(package)["commit"] is None
    git("init")
    git("add", ".")
    git("commit", "-m", "Start")
    (tmp_path / "chapter.md").touch()
    clean = describe_code(package)
    assert (clean["commit"], clean["dirty"]) == (git("rev-parse", "HEAD"), False)

    (package / "plots" / "figure.py").touch()
    assert describe_code(package)["source"] == clean["source"]
    (package / "formula.py").write_text("x = 2")
    edited = describe_code(package)
    assert edited["dirty"] and edited["source"] != clean["source"]
