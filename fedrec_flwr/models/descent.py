"""The names under which 0.2.0 documented `training`, for models that were written then."""

from fedrec_flwr.models.training import like
from fedrec_flwr.models.training import train_arrays as descend

__all__ = ["descend", "like"]
