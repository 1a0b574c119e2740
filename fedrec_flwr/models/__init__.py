"""One contract, and one file a model."""
