"""The set-ups of the study of causes, as data. Each differs from its twin in one thing."""

from dataclasses import dataclass, replace

from coldpac_utils.data import SYNTHETIC

LAMS = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
LADDER = (0.01, 0.03, *LAMS)  # The KL is an integral from the prior, so it needs warmer chains.
NEAR_ONE = (0.5, 0.7, 1.4, 2.0)  # Only the chains add these, since a Gaussian's curve is broad.
WHOLE_LAMS = (0.3, 0.5, 1.0, 2.0, 3.0, 10.0)  # These chains temper the whole posterior.
STRUCTURES = ("isotropic", "diagonal", "kfac")
TEACHER = (5, 10, 3)  # the widths of the tanh network that labels the synthetic inputs


@dataclass(frozen=True)
class SetUp:
    """How the tasks are made, and the model that is then assumed.

    Attributes:
        examples: The training examples of a task. It has 1,000 more for testing.
        labellers: An example is kept only if this many independent draws of its label agree.
        label_noise: The share of labels that are then replaced by a random class.
        heavy_tails: Whether the teacher's weights follow Student's t with 3 degrees of freedom,
            scaled to variance 1, and not the Gaussian that the model assumes.
        ignored: How many of the inputs the teacher ignores.
        copies: Augmented copies of each example, whose log-likelihoods are averaged. A copy has
            other values of the ignored inputs, or is a shifted image.
        prior_var: That which the model assumes. The teacher's weights have variance 1.
        noise_var: For regression. None takes the residual variance of a linear fit.
        laplace: Whether Laplace posteriors are fitted too, and the chains give a KL.
    """

    dataset: str = SYNTHETIC
    tasks: int = 20
    examples: int = 100
    width: int = TEACHER[1]
    labellers: int = 1
    label_noise: float = 0.0
    heavy_tails: bool = False
    ignored: int = 0
    copies: int = 1
    prior_var: float = 1.0
    noise_var: float | None = None
    laplace: bool = False


_CURATED = SetUp(labellers=3)
_ABALONE = SetUp("abalone", examples=200)
_MNIST = SetUp("mnist", tasks=5, examples=300, width=16)
SET_UPS = {
    "tiny": replace(_CURATED, tasks=2, examples=30, width=4, laplace=True),
    "control": SetUp(laplace=True),
    "curated": replace(_CURATED, laplace=True),
    "curated_noisy": replace(_CURATED, label_noise=0.2),
    "noisy": SetUp(label_noise=0.2),
    "tight_prior": SetUp(prior_var=0.1),
    "wide_prior": SetUp(prior_var=10.0),
    "heavy_tails": SetUp(heavy_tails=True),
    "curated_few": replace(_CURATED, examples=25),
    "curated_many": replace(_CURATED, examples=400),
    "unaugmented": SetUp(ignored=2),
    "augmented": SetUp(ignored=2, copies=4),
    "abalone": replace(_ABALONE, laplace=True),
    "abalone_unit_noise": replace(_ABALONE, noise_var=1.0),
    "mnist": replace(_MNIST, laplace=True),
    "mnist_augmented": replace(_MNIST, copies=4),
}
REAL = [name for name, set_up in SET_UPS.items() if set_up.dataset != SYNTHETIC]


@dataclass(frozen=True)
class Profile:
    """The chains of each task and λ. `more_tasks` multiplies a set-up's number of tasks."""

    studies: tuple[str, ...]
    chains: int
    draws: int
    warm_up: int
    steps: int
    more_tasks: int = 1


_FULL = tuple(name for name in SET_UPS if name != "tiny")
PROFILES = {
    "quick": Profile(("tiny",), chains=4, draws=100, warm_up=100, steps=16),
    "cpu": Profile(_FULL, chains=2, draws=304, warm_up=120, steps=64),
    "paper": Profile(_FULL, chains=4, draws=1_000, warm_up=500, steps=128, more_tasks=5),
}
