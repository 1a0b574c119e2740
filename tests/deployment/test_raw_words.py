"""Unsigned integers are summed exactly, with wraparound, with masks and without."""

import numpy as np
import pytest
from sites import SiteGrid

from fedrec_flwr import FedrecError
from fedrec_flwr.config import parse
from fedrec_flwr.models.base import Question
from fedrec_flwr.models.baselines.popularity import Popularity
from fedrec_flwr.privacy.fixed_point import Expected, RawWords
from fedrec_flwr.privacy.policy import upload_policy
from fedrec_flwr.simulation.launch import launch


@pytest.mark.parametrize("secure", [True, False])
@pytest.mark.parametrize(("dtype", "deployed"), [("u8", True), ("u1", True), ("u8", False)])
def test_the_sum_is_that_of_python_s_integers(
    sites, small_data, monkeypatch, dtype, deployed, secure
):
    sent, totals, prepare, largest = [], [], Popularity.prepare, int(np.iinfo(dtype).max)

    def ask(self, sums, census):
        expects = {"a": Expected((3, 2), dtype=dtype), "b": Expected((5,), dtype=np.dtype(dtype))}
        totals.append(sums.ask(Question("words", expects)))
        return prepare(self, sums, census)

    def answer(self, question, data):
        words = np.random.default_rng(len(data.whole.item)).integers(largest, size=11, dtype=dtype)
        sent.append(words.tolist())
        return {"a": words[:6].reshape(3, 2), "b": words[6:]}

    monkeypatch.setattr(Popularity, "prepare", ask)
    monkeypatch.setattr(Popularity, "answer", answer)
    settings = {
        "model": "popularity",
        "rounds": 0,
        "secure-sum": secure,
        "clients": 4,
        "split": "none",
    }
    if deployed:
        SiteGrid(sites).train(**settings)
    else:
        launch(parse(settings, {"data": small_data}))
    (total,) = totals
    expected = [sum(column) % (largest + 1) for column in zip(*sent, strict=True)]
    assert len(sent) == 4 and total["a"].dtype == dtype
    assert total["a"].ravel().tolist() + total["b"].tolist() == expected


def test_narrow_words_check_the_masks_of_many_clients():
    form = RawWords({"a": Expected((2,), dtype=np.uint8)})
    total = np.sum([form.to_words(np.ones(2, np.uint8))] * 300, axis=0, dtype=np.uint8)
    assert form.masks_cancelled(total, 300) and not form.masks_cancelled(total, 299)


def test_words_are_refused_under_a_budget_beside_floats_and_in_another_type():
    words, plain = {"a": Expected((2,), dtype=np.uint64)}, upload_policy(parse({"clip": 1}))
    with pytest.raises(FedrecError, match="epsilon forbids"):
        upload_policy(parse({"epsilon": 1, "clip": 1})).format(words, 0.5, 3)
    with pytest.raises(FedrecError, match="one unsigned type"):
        plain.format(words | {"b": Expected((2,))}, 0, 3)
    with pytest.raises(FedrecError, match="expected type"):
        plain.format(words, 0, 3).flatten({"a": np.ones(2)})
