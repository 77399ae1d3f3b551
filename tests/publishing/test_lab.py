import json
import re
import socket
import sys
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from coldpac_utils.publishing.lab import working_folder

ADDRESS = re.compile(r"(http://127.0.0.1:(\d+))/\S*token=(\w+)")


def wait_until_listening(port):
    """Jupyter prints its address a moment before it listens."""
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)


def test_lab_serves_chapters_as_notebooks(tiny, tmp_path, monkeypatch, foreign_kernel):
    for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    config = tmp_path / "JUPYTER_CONFIG_DIR" / "jupyter_server_config.json"
    config.parent.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free = probe.getsockname()[1]
    config.write_text(
        json.dumps(
            {"ServerApp": {"ip": "127.0.0.1", "port": free}, "LabApp": {"open_browser": False}}
        )
    )
    tiny.chapter("theorem", "1 + 1")

    with tiny.start("lab") as server:
        try:
            printed = (ADDRESS.search(line) for line in server.stderr)
            origin, port, token = next(filter(None, printed)).groups()
            wait_until_listening(int(port))

            def get(path, query=""):
                url = f"{origin}/{path}?token={token}{query}"
                with build_opener(ProxyHandler({})).open(url, timeout=60) as reply:
                    return json.load(reply)

            settings = get("lab/api/settings/@jupyterlab/docmanager-extension:plugin")
            chapter = get("api/contents/theorem.md", "&type=notebook")
            kernels = get("api/kernelspecs")["kernelspecs"]
        finally:
            server.terminate()
            server.communicate(timeout=60)

    viewers = settings["schema"]["properties"]["defaultViewers"]["default"]
    assert viewers["markdown"] == "Jupytext Notebook"
    assert chapter["content"]["cells"][-1]["source"] == "1 + 1"
    assert [kernel["spec"]["argv"][0] for kernel in kernels.values()] == [sys.executable]
    assert not (config.parent / "labconfig").exists()


def test_an_installed_book_is_copied_and_edits_to_the_copy_are_kept(tiny):
    copy = working_folder(tiny.book)
    assert copy == Path.cwd() / "coldpac-book"
    (copy / "index.md").write_text("mine")
    tiny.page("added", "# Added\n")
    working_folder(tiny.book)
    assert (copy / "index.md").read_text() == "mine"
    assert (copy / "added.md").read_text() == "# Added\n"


def test_a_checkout_is_edited_in_place(tiny):
    (tiny.root / "pyproject.toml").touch()
    assert working_folder(tiny.book) == tiny.root / "book"
