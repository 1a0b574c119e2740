"""What the models share whose papers clip each coordinate of an update and add Laplace noise."""

from __future__ import annotations

from typing import Any

from pydantic import StrictBool

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.public import Public
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.networks.pair_model import PairModel, PairOptions


class NoiseOptions(PairOptions):
    """`noise=false` leaves out the clipping too."""

    noise: StrictBool = True


class NoisedModel(PairModel):
    """The noise is a setting of every model, so only its defaults are here."""

    def __init__(self, config: RunConfig, public: Public) -> None:
        super().__init__(config, public)
        if config.coordinate_epsilon and not self.options.noise:
            raise FedrecError(
                "coordinate-epsilon asks for noise, and model-options has noise=false."
            )

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        if config.budget or config.model_options.get("noise") is False:
            return {}
        return {"clip": 0.03, "coordinate_epsilon": 3.0}
