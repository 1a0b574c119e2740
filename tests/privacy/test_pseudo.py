import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.privacy.floor.entries import floored
from fedrec_flwr.privacy.pseudo import add_pseudo_rows
from fedrec_flwr.protocol import Reply, Request

DATA = generate(20, 60, 400, seed=8)
REAL = Histories.of(DATA, 0, True, None)


def pairs(rows):
    return set(zip(rows.user.tolist(), rows.item.tolist(), strict=True))


@settings(max_examples=15)
@given(st.floats(0, 3), st.binary(min_size=1))
def test_each_user_gets_their_share_of_new_items(ratio, secret):
    mixed = add_pseudo_rows(REAL, REAL, ratio, secret)
    assert (mixed.sizes == np.minimum(REAL.sizes + np.round(ratio * REAL.sizes), 60)).all()
    assert len(pairs(mixed)) == len(mixed.item) and pairs(REAL) <= pairs(mixed)
    real = mixed.keep(
        np.array([p in pairs(REAL) for p in zip(mixed.user, mixed.item, strict=True)])
    )
    assert (real.item == REAL.item).all() and (real.rating == REAL.rating).all()
    assert set(mixed.rating) <= set(REAL.rating)


def test_made_up_items_stay_when_rows_are_hidden_or_the_ratio_grows():
    made_up = pairs(add_pseudo_rows(REAL, REAL, 0.5, b"s")) - pairs(REAL)
    fewer = REAL.keep(~REAL.tail(0.2))
    assert pairs(add_pseudo_rows(fewer, REAL, 0.5, b"s")) - pairs(fewer) == made_up
    assert made_up < pairs(add_pseudo_rows(REAL, REAL, 1.0, b"s"))


def test_uploads_carry_them_and_the_seed_does_not_give_them_away(overheard):
    def uploaded_counts(out):
        settings = {"model": "popularity", "partition": "per-user", "secure_sum": False}
        settings |= {"min_rating": "none", "use_time": False}
        for message, _, reply in overheard(DATA, out, pseudo_ratio=0.5, split="none", **settings)[
            1
        ]:
            if Request.unpack(message.content).question.name == "counts":
                parts = Reply.unpack(reply.content).entries
                return np.array([floored(part["0/counts"], 1).spread(60)[0] for part in parts])

    first, second = uploaded_counts("a"), uploaded_counts("b")
    assert first.sum() == second.sum() == (REAL.sizes + np.round(REAL.sizes / 2)).sum()
    assert first[REAL.user, REAL.item].all() and (first != second).sum() > 50
