"""`coldpac verify` on the real shipped results, with the library's formulas really changed."""

import inspect
import json
import os
import shutil
import subprocess
import sys
import textwrap
from importlib import import_module
from operator import attrgetter

import pytest
import torch

from coldpac_utils.experiments import classification, verify
from coldpac_utils.files import shipped_folder
from coldpac_utils.posteriors import curvature
from coldpac_utils.publishing.cli import main
from coldpac_utils.runs import run
from coldpac_utils.runs.units import digest
from coldpac_utils.weights.eigenbasis import eigenbasis

pytestmark = pytest.mark.usefixtures("folders", "one_thread")

KL = ("weights.gaussian", "Block.covariance_kl", "/ 2\n", "/ 2.02\n")
TEMPERING = (
    "weights.gaussian",
    "Block.sharpening",
    "lam * self.curvature",
    "self.curvature / lam",
)


@pytest.fixture
def edit(monkeypatch):
    """Replace some text in a function's source, for every caller."""

    def apply(module, name, old, new):
        function = attrgetter(name)(import_module(f"coldpac_utils.{module}"))
        source, scope = textwrap.dedent(inspect.getsource(function)), dict(function.__globals__)
        assert source.count(old) == 1
        exec(source.replace(old, new), scope)
        monkeypatch.setattr(function, "__code__", scope[function.__name__].__code__)

    return apply


@pytest.fixture
def copy(monkeypatch, tmp_path):
    """A copy of the shipped digits results, which `verify` reads instead."""
    folder = tmp_path / "shipped/classification/digits"
    shutil.copytree(shipped_folder() / "classification/digits", folder)
    monkeypatch.setattr(verify, "shipped_folder", lambda: tmp_path / "shipped")
    return folder


def rewrite(folder, change):
    for path in folder.glob("*/provenance.json"):
        record = json.loads(path.read_text())
        del record["checksum"]
        change(record)
        path.write_text(json.dumps(record | {"checksum": digest(record)}))


def digits(stages):
    return main(["verify", "classification", "--stages", stages])


def test_the_shipped_results_are_reproduced(capsys, tmp_path):
    assert main(["verify"]) == 0
    *units, last = capsys.readouterr().out.splitlines()
    assert len(units) == 27
    assert all(line.startswith("reproduced") for line in units)
    assert "abalone, seed 0" in units[0] and "digits, seed 0" in units[-1]
    assert last.startswith("No difference beyond the tolerances in 27 units.")
    assert not (tmp_path / "cache").exists()


def test_another_thread_count_and_instruction_set_reproduce_the_certificates():
    # The libraries read these settings once, so they need a process of their own.
    settings = {
        "OMP_NUM_THREADS": "2",
        "MKL_NUM_THREADS": "2",
        "OMP_WAIT_POLICY": "passive",
        "ATEN_CPU_CAPABILITY": "default",
        "ONEDNN_MAX_CPU_ISA": "SSE41",
        "MKL_CBWR": "COMPATIBLE",
    }
    script = (
        "import torch; from coldpac_utils.publishing.cli import main\n"
        "torch.set_num_threads(2)\n"
        "assert torch.backends.cpu.get_cpu_capability() == 'DEFAULT'\n"
        "raise SystemExit(main(['verify', 'mean_field']) + main(['verify', 'tight']))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("reproduced") == 5


@pytest.mark.parametrize("choice", ["mean_field", "tight", "classification --stages kfac"])
def test_other_eigenvectors_reproduce_the_results(monkeypatch, choice):
    generator = torch.Generator().manual_seed(0)

    def chosen_again(matrix, like):
        """Round the matrix differently, turn its null space, and flip half of the vectors."""
        rounding = 1e-7 * torch.randn(matrix.shape, generator=generator, dtype=torch.float64)
        values, vectors = eigenbasis(matrix * (1 + rounding + rounding.T), like)
        null = int((values <= 1e-7 * values.max()).sum())
        turn = torch.linalg.qr(torch.randn(null, null, generator=generator)).Q
        vectors[:, :null] = vectors[:, :null] @ turn
        return values, vectors * torch.randn(len(values), generator=generator).sign()

    monkeypatch.setattr(curvature, "eigenbasis", chosen_again)
    assert main(["verify", *choice.split()]) == 0


@pytest.mark.parametrize(
    ("change", "experiment", "column"),
    [
        (KL, "mean_field", "points.kl"),
        (KL, "tight", "certificates.kl"),
        (
            ("predictives.layer_noise", "layer_noise", ".sqrt_()", ".sqrt_().mul_(1.05)"),
            "mean_field",
            "points.empirical",
        ),
        (
            ("certificates.descent", "Descent.__init__", "= 1 / (n *", "= 1.01 / (n *"),
            "tight",
            "certificates.mean_kl",
        ),
    ],
)
def test_a_changed_formula_fails_the_later_experiments(edit, capsys, change, experiment, column):
    edit(*change)
    assert main(["verify", experiment]) == 1
    assert f"    {column}: " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "stage", "column"),
    [
        (KL, "catoni", "sweeps.kl"),
        (TEMPERING, "isotropic", "sweeps.gibbs_nll"),
        (
            ("bounds.bounded_loss", "maurer", "2 * math.sqrt(examples)", "math.sqrt(examples)"),
            "certificates",
            "certificates.bound",
        ),
        (
            ("bounds.bounded_loss", "catoni", "kl - math.log(delta)", "kl"),
            "certificates",
            "certificates.paper_catoni",
        ),
        (
            ("experiments.classification.compute", "_scores", "np.log(", "np.log2("),
            "baselines",
            "baselines.nll",
        ),
        (
            ("evaluation.metrics", "ece", "probs.max(1)", "probs.max(1) ** 2"),
            "baselines",
            "baselines.ece",
        ),
        (
            ("models.classification_training", "Recipe.rate", "return ", "return 1.01 * "),
            "train",
            "epochs.loss",
        ),
    ],
)
def test_a_changed_formula_fails(edit, capsys, change, stage, column):
    edit(*change)
    assert digits(stage) == 1
    printed = capsys.readouterr()
    assert printed.out.startswith(f"DIFFERS    classification {stage}, digits, seed 0")
    assert f"    {column}: " in printed.out and "1 of 1 unit failed" in printed.err


def test_a_changed_formula_fails_the_regression_too(edit, capsys):
    edit("posteriors.posterior", "Posterior.curvature_trace", "return ", "return 1.01 * ")
    assert main(["verify", "regression", "--stages", "original"]) == 1
    assert "networks.h: 1 of 1 rows differ" in capsys.readouterr().out


def test_a_warm_cache_hides_nothing(edit):
    run(classification.units("quick")[:3], device="cpu")
    edit(*KL)
    assert digits("catoni") == 1


def test_other_draws_pass_within_monte_carlo_error(edit):
    edit("weights.noise", "stream", "{purpose}", "{purpose}{'!' * (purpose == 'weights')}")
    assert digits("catoni,isotropic") == 0


def test_a_gpu_result_is_only_ever_consistent_and_a_gross_change_still_fails(copy, edit, capsys):
    # As on a GPU: the same start and batches, a slightly different path, and other draws.
    edit("models.classification_training", "Recipe.rate", "return ", "return 1.05 * ")
    edit("weights.noise", "stream", "{purpose}", "{purpose}!")
    assert digits("isotropic") == 1
    rewrite(copy, lambda record: record["hardware"].update(device="cuda", accelerator="A GPU"))
    capsys.readouterr()
    assert main(["verify", "classification", "--device", "cpu"]) == 0
    printed = capsys.readouterr().out
    assert "reproduced" not in printed and "not a subtle one" in printed
    edit(*TEMPERING)
    assert digits("isotropic") == 1


@pytest.mark.parametrize("name", ["epochs.csv", "provenance.json"])
def test_a_damaged_result_fails(copy, capsys, name):
    [path] = copy.glob(f"train-*/{name}")
    path.write_bytes(path.read_bytes()[:-9])
    assert digits("train") == 1
    assert capsys.readouterr().out.startswith("DIFFERS    classification/digits/train-seed0")


def test_a_result_of_an_older_method_fails(copy, capsys):
    rewrite(copy, lambda record: record["unit"].update(version=0))
    assert digits("train") == 1
    assert "stored by version 0" in capsys.readouterr().out


def test_other_data_cannot_verify(monkeypatch, capsys):
    monkeypatch.setattr(verify.data, "identify", lambda _: verify.data.Identity("other", ""))
    assert digits("train") == 1
    assert "Your copy of digits is not the one" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("regresion", "mean 'regression'"),
        ("--datasets digits", "need an experiment"),
        ("classification --stages kfak", "mean 'kfac'"),
        ("classification --seeds 99", "ships no classification unit of digits"),
        ("regression --device gpu", "Unknown device"),
    ],
)
def test_a_wrong_choice_is_one_line(capsys, arguments, message):
    assert main(["verify", *arguments.split()]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
