import numpy as np
import pytest

from coldpac_utils.experiments.parameters import validate


@pytest.mark.parametrize(
    "seeds", ["0-2", "0,1,2", "[0, 1, 2]", "0 1 - 2", range(3), (0, "1-2", 1), np.arange(3)]
)
def test_seeds_have_one_normal_form(seeds):
    assert validate("regression", {"seeds": seeds}) == {"seeds": [0, 1, 2]}


def test_validating_twice_changes_nothing():
    given = {
        "datasets": "['kc_house', 'abalone']",
        "seeds": 7,
        "profile": "cpu",
        "device": "cuda:1",
    }
    normal = validate("regression", given)
    assert normal == given | {"datasets": ["kc_house", "abalone"], "seeds": [7]}
    assert validate("regression", normal) == normal
    assert validate("regression", {"seeds": None}) == {"seeds": None}


@pytest.mark.parametrize("seeds", ["", [], -1, "2-0", 1.5, True, "a", "0,-1", 2**32, "0-99999999"])
def test_wrong_seeds_are_refused(seeds):
    with pytest.raises(ValueError, match="seeds cannot be"):
        validate("regression", {"seeds": seeds})


@pytest.mark.parametrize(
    ("chapter", "values", "message"),
    [
        ("regression", {"seed": 0}, r"mean 'seeds'.*datasets, seeds, profile, device"),
        ("regression", {"datasets": "abalone,mnist"}, "'mnist'.*abalone, diamonds, kc_house"),
        ("regression", {"datasets": ""}, "empty"),
        ("regression", {"profile": "full"}, "quick, cpu, paper"),
        ("regression", {"device": "gpu"}, "auto, cpu, cuda, cuda:N, mps"),
        ("theorem", {"seeds": 0}, "takes no parameters"),
    ],
)
def test_errors_give_the_choices(chapter, values, message):
    with pytest.raises(ValueError, match=message):
        validate(chapter, values)
