import pandas as pd
import pytest

from coldpac_utils.experiments.sampling import summary


def test_a_slow_warm_chain_cannot_widen_the_gap():
    chains = [(1, "untrained"), (1, "cold"), (10, "untrained"), (30, "untrained")]
    scores = {
        50: [(1.9, 0.5), (1.3, 0.03), (1.1, 0.04), (0.2, 0.01)],
        100: [(1.2, 0.12), (1.25, 0.5), (1.15, 0.05), (0.2, 0.01)],
    }
    rows = [
        (end, *chain, *s) for end in scores for chain, s in zip(chains, scores[end], strict=True)
    ]
    spans = pd.DataFrame(rows, columns=["to_epoch", "lam", "start", "nll", "nll_se"])
    spans = pd.concat([spans.assign(span="run"), spans.assign(span="window", nll=9.0)])
    gaps = summary.gaps({"spans": spans.assign(study="a", seed=0)})
    assert gaps.gap.tolist() == pytest.approx([0.2, 0.05])
    assert gaps.margin.tolist() == pytest.approx([0.1, 0.26])


def test_a_variation_is_set_beside_its_base_and_a_continued_chain_keeps_counting():
    chains = [
        ("small_plain", 1, "cold", 900),
        ("small_augmented", 1, "cold", 600),
        ("small_augmented", 3, "untrained", 600),
        ("small_cure", 1, "untrained", 600),
        ("small_gentle", 1, "cold", 100),
    ]
    spans = pd.DataFrame(chains, columns=["study", "lam", "start", "to_epoch"])
    found = summary.variations({"spans": spans.assign(span="window", from_epoch=0)})
    assert found[["study", "from_epoch", "to_epoch"]].values.tolist() == [
        ["small_augmented", 0, 600],
        ["small_cure", 0, 600],
        ["small_gentle", 600, 700],
    ]
