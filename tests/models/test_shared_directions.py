import numpy as np

from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.models.private.directions import extra_users


def two_tastes(users=200, items=40):
    """Even users have even items and odd users odd ones. The first ten items are shared."""
    generator = np.random.default_rng(0)
    fits = np.arange(users)[:, None] % 2 == np.arange(items) % 2
    had = fits & (generator.random((users, items)) < 0.5)
    starts, item = starts_of(had.sum(axis=1)), had.nonzero()[1].astype(np.int32)
    return Histories(np.arange(users), np.zeros((users, 0)), starts, item, None, items)


def test_a_shared_direction_reaches_the_items_that_the_shared_model_lacks():
    taste = np.where(np.arange(10) % 2, -1.0, 1.0)[:, None] / 10**0.5
    shared = {"items": np.arange(10), "counts": np.ones(40), "embedding": taste}
    made_up = extra_users(shared, two_tastes())
    pairs = made_up.T @ made_up
    assert pairs[0, 10::2].min() > pairs[0, 11::2].max()
    assert pairs[1, 11::2].min() > pairs[1, 10::2].max()
