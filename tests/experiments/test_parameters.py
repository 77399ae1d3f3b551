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
        ("regression", {"tempering": "posterior"}, "Unknown parameter.*lams"),
        ("tight", {"tempering": "whole"}, "likelihood, posterior"),
        ("tight", {"lams": 1}, "besides 1"),
        *[("tight", {"lams": bad}, "positive") for bad in ("", "0,1", "1-3", "nan", "inf", [True])],
        *[("tight", {"epochs": bad}, "whole") for bad in (0, 1.5, "1,2", "inf", True, [2])],
        ("tight", {"draws": 1}, "at least 2"),
        *[("tight", {"delta": bad}, "probability") for bad in (0, 1, "5%")],
        ("theorem", {"seeds": 0}, "takes no parameters"),
    ],
)
def test_errors_give_the_choices(chapter, values, message):
    with pytest.raises(ValueError, match=message):
        validate(chapter, values)


@pytest.mark.parametrize("lams", ["1e3,0.1", "[0.1, 1000]", (1000, 0.1, 1), np.array([0.1, 1e3])])
def test_settings_have_one_normal_form(lams):
    normal = validate("tight", {"lams": lams, "draws": "1e4", "delta": "0.01", "width": None})
    assert normal == {"lams": [0.1, 1, 1000], "draws": 10_000, "delta": 0.01, "width": None}
    assert validate("tight", normal) == normal
