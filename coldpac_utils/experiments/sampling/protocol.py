"""The networks, chains and grids of the sampling study."""

from dataclasses import dataclass, replace

COLD = 10.0  # The second chain at λ = 1 starts where the chain at this λ ended.
LAMS = (0.3, 1.0, 3.0, COLD, 30.0)
SHORTEST_CYCLE, FEWEST_STEPS = 5, 10  # These give a cycle the 50 steps that `sgmcmc` needs.

# Test errors on all of CIFAR-10, at λ = 1 and at the best cold λ, from each paper's stored results.
PUBLISHED = {
    "Wenzel et al., augmented": (0.127, 0.086),
    "Kapoor et al., augmented": (0.121, 0.064),
    "Kapoor et al., not augmented": (0.158, 0.150),
}


@dataclass(frozen=True)
class Scale:
    """A network, its data, and how long it is trained and sampled.

    Attributes:
        train, test: How many images are taken from each official split.
        prior_var: As `sgmcmc` takes it.
        cure: The factor on the prior's variances that is tried as a cure at λ = 1.
        window: The epochs whose draws are scored together. The first window is the warm-up.
        step: As `sgmcmc` takes it. Ours is the same at every λ, so that all go at one pace.
        members, sgd_epochs: Of the deep ensemble. The SGD baseline is its members' mean score,
            and the first member is the centre of the Laplace posteriors.
        laplace_draws: About as many as half a chain has, since more draws lower an average's NLL.
    """

    dataset: str
    network: str
    train: int
    test: int
    prior_var: float | str
    cure: float
    batch_size: int
    epochs: int
    cycle: int
    window: int
    step: float | None
    members: int
    sgd_epochs: int
    laplace_draws: int


@dataclass(frozen=True)
class SetUp:
    """Chains at some λ. With a `base`, they are compared with that set-up's chains at λ = 1.

    One that `goes_on` starts where the base's chain from a cold start ended.
    """

    scale: Scale
    lams: tuple[float, ...]
    augment: bool = True
    tempering: str = "posterior"
    cured: bool = False
    base: str | None = None
    goes_on: bool = False


# fmt: off
DIGITS = Scale(
    "digits", "five_layers", train=40, test=100, prior_var="he", cure=10, batch_size=4,
    epochs=20, cycle=5, window=10, step=0.005, members=2, sgd_epochs=3, laplace_draws=8,
)
# He's prior keeps the logits small, so the cure is a wider one. A step of 0.1 or more leaves the
# training NLL higher, although both thermometers still read 1.
SMALL = Scale(
    "cifar10", "five_layers", train=5000, test=3000, prior_var="he", cure=10, batch_size=125,
    epochs=750, cycle=15, window=150, step=0.03, members=3, sgd_epochs=100, laplace_draws=24,
)
# The prior, batch, cycle and step of Wenzel et al. (2020), for twice their 750 epochs. Their prior
# is far wider than He's, so the cure is a narrower one.
RESNET = Scale(
    "cifar10", "resnet20", train=50_000, test=10_000, prior_var=1.0, cure=0.01, batch_size=128,
    epochs=1500, cycle=50, window=150, step=0.1, members=5, sgd_epochs=200, laplace_draws=16,
)
# fmt: on


def _set_ups(prefix: str, scale: Scale) -> dict[str, SetUp]:
    main = SetUp(scale, LAMS)
    base = f"{prefix}_augmented"
    # Too long a step would spoil the chain at λ = 1, and the thermometers might not show it.
    gentle = replace(scale, step=scale.step and scale.step / 3, epochs=2 * scale.window)
    return {
        base: main,
        f"{prefix}_plain": replace(main, lams=(1.0, COLD), augment=False),
        # At λ = 1 the two temperings are one posterior.
        f"{prefix}_likelihood": replace(main, lams=(COLD,), tempering="likelihood", base=base),
        f"{prefix}_cure": replace(main, lams=(1.0,), cured=True, base=base),
        f"{prefix}_gentle": SetUp(gentle, (1.0,), base=base, goes_on=True),
    }


_BY_PROFILE = {
    "quick": {"digits": SetUp(DIGITS, (1.0, COLD), augment=False)},
    "cpu": _set_ups("small", SMALL),
    "gpu": _set_ups("resnet", RESNET),
}
SCALES = {"quick": DIGITS, "cpu": SMALL, "gpu": RESNET}
PROFILES = {profile: tuple(set_ups) for profile, set_ups in _BY_PROFILE.items()}
SET_UPS = {name: each for set_ups in _BY_PROFILE.values() for name, each in set_ups.items()}
