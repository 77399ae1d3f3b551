"""The `data` and `network` with which a reader runs a study of their own."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from coldpac_utils.data import IMAGES, Images, load_images
from coldpac_utils.data.own_images import read_own_images

if TYPE_CHECKING:
    from coldpac_utils.experiments.own.network import OwnNetwork

STUDY_NAME = "own"
DEFAULT_NETWORK = "five_layers"  # It takes images of any size.
_TRIAL_IMAGES = 8


@dataclass(frozen=True)
class Own:
    """Checked images, and a checked network unless the reader takes the default."""

    images: Images
    network: "OwnNetwork | None"

    @classmethod
    def read(cls, data: object, network: object) -> "Own":
        """Both stay in this process, where the stages find them by their names."""
        if os.environ.get("COLDPAC_SCHEDULER"):
            raise ValueError(
                "Your own data and network are not sent to a cluster. Leave out the scheduler."
            )
        if not isinstance(data, str | os.PathLike):
            raise ValueError(f"Give data too: an .npz file, or one of {', '.join(IMAGES)}")
        images = load_images(data) if data in IMAGES else read_own_images(Path(data).expanduser())
        if network is None:
            return cls(images, None)
        # Only a network needs torch.
        from coldpac_utils.experiments.own.network import read_own_network
        from coldpac_utils.models.pixels import Standardiser, in_usual_layout

        trial = Standardiser.of(images.x_train)(images.x_train[:_TRIAL_IMAGES], "cpu")
        return cls(images, read_own_network(str(network), in_usual_layout(trial), images.classes))

    @property
    def is_fresh(self) -> bool:
        """Whether the network starts from no weights that could have seen the images."""
        return self.network is None or self.network.is_fresh

    @property
    def network_name(self) -> str:
        """How a unit's configuration names the network."""
        return self.network.name if self.network else DEFAULT_NETWORK
