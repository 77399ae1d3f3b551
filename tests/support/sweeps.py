"""Small constructed tables in the layout of `classification_summary.curves`."""

import pandas as pd

LAMS = [1e-2, 1, 1e2, 1e4, 1e6, 1e8]
FALLING = [0.9, 0.6, 0.3, 0.2, 0.2, 0.2]


def curve(study="svhn", posterior="kfac", seed=0, **given):
    """One curve, falling to a plateau in every metric. `nll=` sets both splits, `test_nll=` one."""
    columns = {"study": study, "posterior": posterior, "predictive": "sampled", "seed": seed}
    columns |= {"lam": LAMS, "kl": 0.0}
    for metric in ("error", "nll", "ece"):
        columns |= {f"map_{metric}": FALLING[-1], f"scaled_{metric}": FALLING[-1]}
        for name, default in ((metric, FALLING), (f"{metric}_se", 0.0), (f"{metric}_bias", 0.0)):
            shared = given.pop(name, default)
            columns |= {f"{split}_{name}": shared for split in ("validation", "test")}
    assert given.keys() <= columns.keys()
    return pd.DataFrame(columns | given)
