"""Flower strategies. A file in this folder is found by its name."""

from strategies.weighted_fedavg import WeightedFedAvg

__all__ = ["WeightedFedAvg"]
