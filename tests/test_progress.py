import io
import sys

import pytest
from zoo import case

import coldpac_utils as cp
from coldpac_utils import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown_by_calls(monkeypatch, stream, patience):
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_PATIENCE", patience)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    model, x, y = case("mlp")
    posterior = cp.fit(model, (x, y), subset="last_layer")
    posterior.predict(x, draws=2)
    cp.sweep(posterior, (x, y), [1], 2, "linearised")
    return stream.getvalue()


def test_each_long_stage_has_a_bar(monkeypatch):
    shown = shown_by_calls(monkeypatch, Terminal(), 0)
    for stage in ("reading data", "frozen layers", "curvature", "predicting", "gradients", "sweep"):
        assert f"{stage}:" in shown
    assert "λ = 1:" in shown  # A single λ can take minutes.


@pytest.mark.parametrize(("stream", "patience"), [(io.StringIO, 0), (Terminal, 3600)])
def test_a_log_file_or_a_quick_call_gets_no_bar(monkeypatch, stream, patience):
    assert shown_by_calls(monkeypatch, stream(), patience) == ""
