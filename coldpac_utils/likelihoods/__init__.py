"""The likelihoods, each in a module of its own. Nothing outside them asks which one it has."""

from contextlib import suppress

from torch import Tensor

from coldpac_utils.checks import one_of, positive
from coldpac_utils.likelihoods.categorical import Categorical
from coldpac_utils.likelihoods.gaussian import Gaussian
from coldpac_utils.likelihoods.heteroscedastic import Heteroscedastic
from coldpac_utils.likelihoods.interface import Likelihood
from coldpac_utils.likelihoods.multilabel import Multilabel
from coldpac_utils.likelihoods.tagging import Tagging

# Where a name has several, the last that suits the model's outputs is taken.
_BY_NAME: dict[str, tuple[type[Likelihood], ...]] = {
    "classification": (Categorical, Tagging),
    "regression": (Gaussian,),
    "heteroscedastic": (Heteroscedastic,),
    "multilabel": (Multilabel,),
}


def likelihood_named(name: str, noise_var: float | None = 1.0) -> Likelihood:
    """`noise_var` is ignored by a likelihood that has none."""
    [kind, *_] = _BY_NAME[one_of("likelihood", name, _BY_NAME)]
    return kind().with_noise(1.0 if noise_var is None else positive("noise_var", noise_var))


def suited_to(likelihood: Likelihood, outputs: Tensor) -> Likelihood:
    """The form of this likelihood for a model that returns `outputs`, in its own shape."""
    for kind in _BY_NAME[likelihood.name]:
        likelihood = kind.for_outputs(outputs) or likelihood
    return likelihood


def checked_targets(likelihood: Likelihood, y: Tensor, outputs: Tensor, argument: str) -> Tensor:
    """`likelihood.targets`, whose error also names the likelihoods that would take these."""
    try:
        return likelihood.targets(y, outputs, argument)
    except ValueError as error:
        fitting = []
        for name in _BY_NAME:
            with suppress(ValueError):
                suited_to(likelihood_named(name), outputs).targets(y, outputs, argument)
                fitting.append(f'likelihood="{name}"')
        cure = f" As they are, they would fit {' or '.join(fitting)}." if fitting else ""
        raise ValueError(f"{error}{cure}") from None
