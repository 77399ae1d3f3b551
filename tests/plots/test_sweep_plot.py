import io

import pytest
from torch.nn.functional import cross_entropy
from zoo import case

import coldpac_utils as cp


def lines_of(figure):
    return {
        ax.get_ylabel(): {line.get_label(): list(line.get_ydata()) for line in ax.lines}
        for ax in figure.axes
    }


@pytest.fixture(scope="module")
def table():
    model, x, y = case("mlp")
    own = {"cost in $ or $": lambda p, y: p.max()}
    return cp.sweep(cp.fit(model, (x, y)), (x, y), [10, 1, 100], 4, metrics=own)


def test_each_metric_is_drawn_beside_the_map(table):
    model, x, y = case("mlp")
    logits, figure = model(x).detach(), cp.plot(table)
    drawn = lines_of(figure)
    assert drawn["NLL"]["MAP"] == pytest.approx([float(cross_entropy(logits, y))] * 2)
    assert drawn["Error"]["MAP"][0] == pytest.approx(float((logits.argmax(1) != y).double().mean()))
    assert drawn["cost in $ or $"]["MAP"][0] == pytest.approx(float(logits.softmax(1).max()))
    figure.savefig(io.BytesIO())


def test_a_table_from_a_file_is_drawn_without_the_map(table):
    bare = table.copy()
    bare.attrs = {}
    assert "MAP" not in lines_of(cp.plot(bare))["NLL"]
