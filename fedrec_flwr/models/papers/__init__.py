"""The two papers' models, as they describe them."""
