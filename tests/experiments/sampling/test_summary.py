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
