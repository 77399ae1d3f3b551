"""Certificates for pretrained models as units of work: the features, then a head on them."""

from coldpac_utils.runs import Stage, Study, Unit, deferred

STAGES = {
    "features": Stage(deferred(f"{__name__}.features:images"), version=1, survives_edits=True),
}


def features_unit(study: str, dataset: str) -> Unit:
    """The backbone's output for every image. No seed has a part in it."""
    config = {"study": study, "backbone": "facebook/dinov2-small", "pixels": 224}
    return Unit(STUDY, "features", dataset, 0, config)


STUDY = Study(
    name="pretrained",
    stages=STAGES,
    datasets=("cifar10", "cifar100"),
    cheap_dataset="digits",
    shipped_units=list,
)
