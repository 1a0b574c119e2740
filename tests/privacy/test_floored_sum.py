"""The floored sum under real masks: its result, and what the server can read on the way."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fedrec_flwr import Model
from fedrec_flwr.config import parse
from fedrec_flwr.data import partitioned
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.models.base import Question
from fedrec_flwr.models.baselines.lists import ListScorer
from fedrec_flwr.privacy.floor import bloom, lanes, masked
from fedrec_flwr.privacy.floor.entries import Entries, Table, added
from fedrec_flwr.privacy.floor.masked import MaskedFloor
from fedrec_flwr.privacy.floor.tags import Tags, tag_space
from fedrec_flwr.protocol import Reply, Request, step_of
from fedrec_flwr.simulation.launch import launch
from fedrec_flwr.simulation.local import with_masks

ITEMS = 60
SPREAD = 2**14 + 11  # puts the same pairs into a key space that only hashed cells can hold


def pair_keys(rows):
    """Each user's ordered pairs, with the second item as the value."""
    for start, end in zip(rows.starts[:-1], rows.starts[1:], strict=True):
        own = rows.item[start:end].tolist()
        yield from ((one * ITEMS + other, other) for one in own for other in own if one < other)


class PairCounts(Model):
    """A plug-in that uses the floored sum, with one table of each form."""

    @classmethod
    def defaults(cls, config):
        return {"rounds": 0, "propagation_rounds": 1}

    def prepare(self, sums, census):
        bounds = census.users + 3, (census.users + 3) * ITEMS
        tables = {
            "direct": Table(ITEMS**2, bounds),
            "hashed": Table(ITEMS**2 * SPREAD, bounds, census.pairs[0] + 10),
        }
        opened = sums.open(Question("pairs", {}, tables=tables))
        return {name: np.vstack([part.keys, part.values]) for name, part in opened.items()}

    def entries(self, question, data):
        users, sums = np.zeros((2, ITEMS**2), np.int64)
        for key, value in pair_keys(data.whole):
            users[key] += 1
            sums[key] += value
        direct = Entries.of_counts(users, users, sums)
        return {"direct": direct, "hashed": direct._replace(keys=direct.keys * SPREAD)}

    def scorer(self, arrays):
        return ListScorer(np.zeros(ITEMS), ITEMS)


def overheard_with_masks(data, out, **values):
    exchanges = []

    def listen(message, context):
        reply = with_masks(message, context)
        exchanges.append((Request.unpack(message.content), Reply.unpack(reply.content)))
        return reply

    config = parse({"out": out, "split": "none", "use-time": False}, values)
    return launch(config, tables={"interactions": data}, client_app=listen)[0], exchanges


@settings(max_examples=5)
@given(st.integers(0, 2**20), st.integers(3, 12), st.integers(1, 5))
@example(0, 300, 3)
def test_the_masked_sum_is_the_direct_one_and_names_no_rare_key(
    tmp_path_factory, seed, clients, floor
):
    users = max(clients, 50)
    data, out = generate(users, ITEMS, 5 * users, seed=seed), tmp_path_factory.mktemp("run")
    values = {"model": f"{__name__}:PairCounts", "clients": clients, "min-shared-users": floor}
    folder, exchanges = overheard_with_masks(data, out, **values)
    rows = Histories.of(data, 0, False, None)
    holders = Counter(key for key, _ in pair_keys(rows))
    expected = sorted((key, n, n * (key % ITEMS)) for key, n in holders.items() if n >= floor)
    model = folder.read_model()
    assert list(map(tuple, model["direct"].T.tolist())) == expected
    assert [(key // SPREAD, *rest) for key, *rest in model["hashed"].T.tolist()] == expected

    assert not any(reply.entries for _, reply in exchanges)
    steps = {
        step_of(request.question)[0].name: (
            request,
            request.upload_format.unflatten(reply.uploads[0]),
        )
        for request, reply in exchanges
        if request.question.name == "pairs"
    }
    rare = np.array([key for key, count in holders.items() if count < floor], int)
    # The tally holds the right counts, in places that say nothing about the keys.
    cells = MaskedFloor(tables := steps["tally"][0].question.tables, floor, clients).cells(
        tables["direct"]
    )
    tally = lanes.unpack(steps["tally"][1]["direct"], cells, clients * floor)
    assert np.count_nonzero(tally >= floor) == len(expected)
    decoys = np.count_nonzero(tally) - len(holders)
    assert decoys >= len(rare) / 20 and (floor > 1) == (decoys > 0)
    lit = np.count_nonzero(tally[rare])
    assert lit <= len(rare) * np.count_nonzero(tally) / cells + 4 * len(rare) ** 0.5
    tags, _ = bloom.peeled(steps["sift"][1]["hashed"])
    # The group key is random, so in one run of fifty some tag equals some key by chance.
    assert np.isin(np.array(list(holders)) * SPREAD, tags).sum() <= 3
    assert step_of(steps["open"][0].question)[0].sizes == dict.fromkeys(
        ("direct", "hashed"), len(expected)
    )


def test_the_default_model_is_the_same_under_masks_in_either_form(overheard, monkeypatch):
    data, values = (
        generate(200, 900, 2000, seed=1),
        {"clients": 3, "model": "dnn", "rounds": 1, "split": "random"},
    )
    direct = overheard(data, "direct", **values)[0]
    summaries = []
    for name, cells in (("masked", masked._SMALL_TALLY), ("hashed", 0)):
        monkeypatch.setattr(masked, "_SMALL_TALLY", cells)
        monkeypatch.setattr(masked, "_HASHING_GAIN", 0.1)
        folder, _ = overheard_with_masks(data, name, **values)
        assert folder.model_file.read_bytes() == direct.model_file.read_bytes()
        summaries.append(folder.read_summary())
    counted = direct.read_summary()
    assert summaries[0]["metrics"] == counted["metrics"]
    assert summaries[0]["exchanges"] == counted["exchanges"] < summaries[1]["exchanges"]
    assert counted["bytes-up-per-client"] == pytest.approx(
        summaries[0]["bytes-up-per-client"], rel=0.01
    )


def test_the_server_learns_how_many_items_are_listed_but_not_which():
    data = generate(120, 400, 1500, seed=2)
    folder, exchanges = overheard_with_masks(
        data, "run", model="popularity", split="random", clients=3
    )
    request, reply = exchanges[-1]
    totals = request.upload_format.unflatten(reply.uploads[0])
    cells = np.flatnonzero(totals["metrics/listed"])
    assert len(cells) == round(400 * folder.read_summary()["metrics"]["coverage@20"])
    best = np.argsort(-folder.read_model()["counts"])[:20]
    assert np.isin(best, cells).sum() < 10


def test_a_client_hands_over_no_entries_under_masks(overheard):
    _, exchanges = overheard(generate(60, 50, 900), "run", model="popularity", clients=3)
    message, context, _ = next(
        one for one in exchanges if Request.unpack(one[0].content).question.tables
    )
    setting = Request.unpack(message.content).setting
    with pytest.MonkeyPatch.context() as patch:
        data = partitioned.PartitionedData.of(generate(60, 50, 900), setting.config)
        patch.setitem(partitioned.loaded_by_run, setting.run, data)
        assert "only masked" in with_masks(message, context).error.reason


@given(st.integers(1, 3000), st.binary(min_size=32, max_size=32))
def test_tags_are_a_permutation_that_the_key_undoes(keys, secret):
    everything, tags = np.arange(tag_space(keys)), Tags(secret, "one", keys)
    assert sorted(tags.of(everything)) == everything.tolist()
    assert (tags.keys_of(tags.of(everything)) == everything).all()
    assert (
        keys < 100
        or (tags.of(everything) == Tags(secret, "other", keys).of(everything)).mean() < 0.2
    )


@given(st.integers(0, 500), st.integers(1, 2**62), st.integers(1, 9))
def test_adding_words_adds_the_numbers_in_their_lanes(count, bound, clients):
    numbers = np.random.default_rng(count).integers(0, bound // clients + 1, (clients, count))
    total = sum(lanes.pack(row, bound) for row in numbers)
    assert (lanes.unpack(total, count, bound) == numbers.sum(axis=0).astype(np.uint64)).all()


def test_a_table_with_far_more_entries_than_it_declares_still_opens():
    generator = np.random.default_rng(0)
    keys = generator.choice(2**40, 3000, replace=False)
    entries = {"t": Entries(keys, 1 + keys % 2, (1 + keys % 2)[None])}
    protocol = MaskedFloor({"t": Table(2**40, (6,), 20)}, 5, 3)

    def ask(step):
        if step.name == "open":
            opened = protocol.keys_to_open(step, bytes(32))
            answers = [protocol.values(opened, entries, client) for client in range(3)]
        else:
            answers = [protocol.answer(step, entries, bytes(32), client) for client in range(3)]
        return {"t": sum(answer["t"] for answer in answers)}

    assert protocol.open(ask)["t"].keys.tolist() == sorted(keys[keys % 2 == 1])


@pytest.mark.parametrize("largest", [5, 2**31 - 1])
def test_added_entries_do_not_overflow_their_narrow_types(largest):
    part = Entries(np.array([2, 0]), np.array([1, 0]), np.array([[largest, 1]])).narrowed()
    keys, users, values = added([part] * 3)
    assert (keys.tolist(), users.tolist(), values.tolist()) == ([0, 2], [0, 3], [[3, 3 * largest]])
