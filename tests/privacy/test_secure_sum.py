import secrets
import time
from dataclasses import replace

import numpy as np
import pytest
from flwr.app import Context, RecordDict
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file
from scipy import stats

import fedrec_flwr
from client_app.app import app
from fedrec_flwr.data.partitioned import PartitionedData
from fedrec_flwr.data.reading.writing import write_sites
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.errors import Refusal
from fedrec_flwr.privacy import masks
from fedrec_flwr.privacy.fixed_point import Expected, FixedPoint
from fedrec_flwr.protocol import Reply, Request, Roster

DATA = generate(90, 80, 1800, seed=6)


@settings(max_examples=20)
@given(
    clients=st.integers(3, 40),
    bound=st.floats(1e-6, 1e12),
    bits=st.sampled_from([32, 64]),
    lopsided=st.booleans(),
)
def test_masks_cancel_exactly_at_any_weights(clients, bound, bits, lopsided):
    form, generator = (
        FixedPoint({"x": Expected((50,), bound)}, bits),
        np.random.default_rng(clients),
    )
    weights = generator.dirichlet(np.full(clients, 0.01 if lopsided else 10))
    values = generator.uniform(-bound, bound, (clients, 50))
    values[:, :2] = bound, -bound
    uploads = [form.to_words(weight * row) for weight, row in zip(weights, values, strict=True)]
    plain = np.sum(uploads, axis=0, dtype=form.word)
    keys = [masks.new_private_key() for _ in uploads]
    roster = [masks.public_key(key) for key in keys]
    for words, key in zip(uploads, keys, strict=True):
        masks.add_masks(words, key, roster, b"nonce")
    assert (np.sum(uploads, axis=0, dtype=form.word) == plain).all() and plain[-1] == clients
    assert form.from_words(plain) == pytest.approx(weights @ values, abs=bound * 1e-6)
    assert np.sum(uploads[1:], axis=0, dtype=form.word)[-1] != clients - 1


@given(st.integers(3, 7000), st.data())
def test_partners_are_mutual_and_few(count, data):
    position = data.draw(st.integers(0, count - 1))
    partners = masks.partners(position, count)
    assert all(position in masks.partners(other, count) for other in partners)
    assert min(count - 1, 10) <= len(partners) <= 26


def test_a_roster_padded_with_repeats_is_too_small():
    own, other = masks.new_private_key(), masks.public_key(masks.new_private_key())
    with pytest.raises(Refusal, match="at least 3"):
        masks.add_masks(np.zeros(4, np.int32), own, [masks.public_key(own), other, other], b"n")


@pytest.fixture
def sites(overheard, tmp_path):
    """Three sites that have said hello, a way to ask them, and what a simulation summed."""
    _, exchanges = overheard(DATA, "run", clients=3, rounds=0, split="none", goal="temporal")
    hello, (message, _, summed) = exchanges[0][0], exchanges[-3]
    config = Request.unpack(message.content).setting.config
    write_sites(DATA, PartitionedData.of(DATA, config).client_of_user, "sites")

    def ask(site, message, **changes):
        request = Request.unpack(message.content)
        deployed = replace(request.setting, folder=None)
        request = replace(request, setting=deployed, clients=[0], **changes)
        message.content = request.pack(message.content["arrays"])
        node_config = {"data": str(tmp_path / "sites" / f"site-{site}")}
        return app(message, Context(1, site, node_config, RecordDict(), {}))

    keys = [Reply.unpack(ask(site, hello).content).greetings[0].key for site in range(3)]
    roster = Roster(3, keys, secrets.token_hex(16), time.time() + 600)
    return lambda site, **changes: ask(site, message, roster=replace(roster, **changes)), summed


def test_a_real_upload_looks_uniform_and_the_sum_is_exact(sites):
    ask, summed = sites
    uploads = [Reply.unpack(ask(site).content).uploads[0] for site in range(3)]
    for words in uploads:
        assert stats.chisquare(np.bincount(words.view(np.uint8), minlength=256)).pvalue > 1e-8
    assert (sum(uploads) == Reply.unpack(summed.content).uploads[0]).all()


def test_a_client_refuses_what_would_expose_it(sites):
    ask, _ = sites
    assert not ask(0).has_error()
    assert "nonce" in ask(0).error.reason
    assert "deadline" in ask(1, deadline=time.time() - 1).error.reason
    assert "roster" in ask(2, keys=[]).error.reason


def test_error_texts_hold_no_user_data(sites, tmp_path, caplog):
    with (tmp_path / "sites/site-0/interactions.csv").open("a") as file:
        file.write("alice,1,my-secret,1600000000\n")
    reason = sites[0](0).error.reason
    assert reason == "[site-0] FedrecError; its text stays in the client's own log"
    assert "my-secret" in caplog.text


def test_fixed_point_does_not_move_the_result():
    masked, plain = (
        fedrec_flwr.train(secure_sum=s, rounds=2, progress=False) for s in (True, False)
    )
    assert masked.metrics["ndcg@20"] == pytest.approx(plain.metrics["ndcg@20"], abs=0.001)


def test_no_user_and_no_rare_item_has_a_row_anywhere(overheard):
    data = generate(613, 1000, 20_000, seed=7)
    data = replace(data, user_ids=np.array([f"person-{user}" for user in data.user_ids], object))
    folder, exchanges = overheard(data, "run", model="dnn", rounds=2, clients=3, split="none")
    counts = np.bincount(data.interactions.item, minlength=1000)
    assert np.count_nonzero(counts < 3) > 5 and folder.read_summary()["rounds"] == 2
    for message, _, reply in exchanges:
        question = Request.unpack(message.content).question
        sent = b"".join(array.data for array in reply.content["uploads"].values())
        assert b"person-" not in sent + str(reply.content["reply"]).encode()
        for expected in question.expects.values():
            assert not {613, 204, 205, 1000} & set(expected.shape)
    model = load_file(folder.model_file)
    assert counts[model["items"]].min() >= 50 and counts[model["graph/items"]].min() >= 3
    assert not model["graph/counts"][counts < 3].any()
    assert not any(613 in array.shape for array in model.values())
    assert not any(b"person-" in path.read_bytes() for path in folder.path.iterdir())
