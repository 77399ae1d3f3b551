"""Where a reader's own values go in the stages of the classification study."""

from coldpac_utils.experiments.classification.protocol import POSTERIORS
from coldpac_utils.experiments.settings import entry
from coldpac_utils.runs.units import Setting, Unit


def _lams(unit: Unit, lams: list[float]) -> dict | None:
    if "grids" in unit.config:
        return {"grids": dict.fromkeys(unit.config["grids"], lams)}
    return {"lams": lams} if "lams" in unit.config else None


def _epochs(unit: Unit, epochs: int) -> dict | None:
    return {"recipe": unit.config["recipe"] | {"epochs": epochs}} if unit.stage == "train" else None


def _width(unit: Unit, width: int) -> dict | None:
    network = unit.config.get("network", {})
    return {"network": network | {"width": width}} if "width" in network else None


def _tempering(unit: Unit, tempering: str) -> dict | None:
    if "grids" in unit.config:
        raise ValueError("This profile sweeps both temperings already. Leave out tempering.")
    return {"tempering": tempering} if "lams" in unit.config else None


SETTINGS: dict[str, Setting] = {
    "lams": _lams,
    "prior_vars": entry("prior_vars", stages=["certificates"]),
    "draws": entry("draws", stages=[*POSTERIORS, "linearised"]),
    "epochs": _epochs,
    "width": _width,
    "delta": entry("delta", stages=["certificates"]),
    "tempering": _tempering,
}
