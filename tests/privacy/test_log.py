"""The log releases each entry once: against a brute-force ledger of single entries."""

from collections import Counter, defaultdict
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from client_app.app import app
from fedrec_flwr.config import parse
from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.data.public import Public
from fedrec_flwr.data.splits import Validation
from fedrec_flwr.models.graph import pairs
from fedrec_flwr.models.graph.staircase import Staircase
from fedrec_flwr.privacy.floor.entries import Entries
from fedrec_flwr.privacy.log import noise
from fedrec_flwr.privacy.log.keys import KeySpace
from fedrec_flwr.protocol import Reply, Request
from fedrec_flwr.simulation.launch import launch


def opened_pairs(rows, out, earlier):
    """For each batch of a run: the graph's ids, and the opened pairs of ids with their users."""
    batches = {}

    def listen(message, context):
        reply, request = app(message, context), Request.unpack(message.content)
        if request.question.name == "pairs":
            ids = Public.from_bytes(request.setting.public).catalogue.ids
            ids = ids[request.question.arrays["items"]]
            for batch in request.question.batches:
                own = Reply.unpack(reply.content).entries[0][f"{batch.number}/pairs"]
                ends = zip(*Staircase(len(ids)).items_of(own.keys), own.users, strict=True)
                opened = {frozenset(ids[[high, low]]): users for high, low, users in ends}
                batches[batch.number] = set(ids), opened
        return reply

    config = {"out": out, "rounds": 0, "clients": 3, "split": "none", "continue-from": earlier}
    launch(parse(config), tables={"interactions": rows}, client_app=listen)
    return batches


@settings(max_examples=2)
@given(st.integers(0, 2**20))
@pytest.mark.parametrize("dense", [0, 2**24])
def test_a_series_opens_what_a_ledger_of_single_entries_would(tmp_path_factory, dense, seed):
    generator, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("series")

    def drawn(count, users, items):
        ends = generator.integers(users, size=count), generator.integers(items, size=count)
        return {(f"u{user}", f"i{item}") for user, item in zip(*ends, strict=True)}

    def entries(rows):
        had = defaultdict(list)
        for user, item in rows:
            had[user].append(item)
        own = ((user, [*combinations(items, 2), *zip(items)]) for user, items in had.items())
        return {(user, frozenset(pair)) for user, some in own for pair in some}

    def frame(rows):
        return pd.DataFrame(sorted(rows), columns=["user", "item"])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(noise, "noised", lambda entries, *_: entries)
        patch.setattr("fedrec_flwr.privacy.log.offer._MOST_DENSE", dense)
        # All is in the first batch.
        patch.setattr(Validation, "among", lambda *_, batch=None: Validation(batch=batch))
        rows, hidden, left = drawn(260, 70, 20), set(), set()
        for week in range(5):
            batches = opened_pairs(
                frame(rows), folder / str(week), folder / str(week - 1) if week else "none"
            )
            ids, opened = batches[min(batches)]
            waiting = {(u, pair) for u, pair in entries(rows) - left if pair <= ids}
            users = Counter(pair for _, pair in waiting)
            assert opened == {pair: count for pair, count in users.items() if count >= 3}
            assert opened
            # What waited of a user who is away just then is lost.
            left |= {entry for entry in entries(rows | hidden) if entry[1] in opened}
            # One user is erased, and one is missing for a week. The catalogue grows.
            erased, away = (f"u{user}" for user in generator.choice(70, 2, replace=False))
            back, hidden = hidden, {row for row in rows if row[0] == away}
            new = {row for row in drawn(90, 80, 22 + 2 * week) if row[0] not in (erased, away)}
            gone = {user for user, _ in left} - {user for user, _ in rows | back}
            rows = {row for row in rows | new | back if row[0] not in {erased, away, *gone}}


@given(st.integers(0, 2**20), st.sampled_from(["grid", "pairs", "steps"]))
def test_a_key_stands_for_the_same_in_another_catalogue(seed, kind):
    generator = np.random.default_rng(seed)

    def space():
        names = generator.permutation(12)[: generator.integers(1, 12)].astype(np.uint64)
        if kind == "grid":
            return KeySpace.grid(names, generator.permutation(4)[:3].astype(np.uint64))
        widths = np.arange(1, len(names) + 1).clip(max=generator.integers(1, 12))
        return KeySpace(kind, names, names, widths)

    def meanings(space):
        ends = [
            (r, c) for r, w in zip(space.rows, space.widths, strict=True) for c in space.columns[:w]
        ]
        if kind == "pairs":
            return list(map(frozenset, ends))
        if kind == "steps":
            return [(low, high) for high, low in ends] + [
                (h, low) if h != low else None for h, low in ends
            ]
        return [(period, *cell) for period in range(2) for cell in ends]

    old, new = space(), space()
    before, after = meanings(old), meanings(new)
    keys = np.array([key for key, meaning in enumerate(before) if meaning])
    expected = [after.index(before[key]) if before[key] in after else -1 for key in keys]
    assert old.translated(keys, new).tolist() == expected
    narrow, stored = old.narrowed(keys[::2])
    assert narrow.translated(stored, old).tolist() == keys[::2].tolist()


@given(st.integers(0, 2**20), st.integers(1, 6))
def test_a_step_is_floored_in_each_direction_and_arrives_with_its_later_row(seed, window):
    generator = np.random.default_rng(seed)
    had = [generator.permutation(9)[: generator.integers(0, 9)] for _ in range(12)]
    item, starts = np.concatenate(had).astype(np.int32), starts_of(np.array(list(map(len, had))))
    users = Histories(np.arange(12, dtype="u8"), np.zeros((12, 0)), starts, item, None, 9)
    new = generator.random(len(item)) < 0.3
    expected = Counter(
        (item[one], item[other])
        for start, end in zip(starts, starts[1:], strict=False)  # noqa: RUF007
        for one, other in combinations(range(start, end), 2)
        if other - one <= window and (new[one] or new[other])
    )
    found = pairs.step_entries(users, window, new=new)
    matrix = pairs.step_matrix([pairs.Opened(found.keys, found.users[None])], 9, None).todok()
    assert dict(matrix.items()) == expected


def test_the_noise_keeps_each_sum_on_average_and_hides_whether_three_users_open_a_key():
    count = 200_000
    entries = Entries(np.arange(count), np.full(count, 3), np.full((1, count), 40))
    drawn = noise.noised(entries, (16,), noise.COUNTING_CHANCE, np.random.default_rng(0))
    assert drawn.values.sum() / count == pytest.approx(40, rel=0.01)
    assert not (drawn.values % 16).any() and drawn.values.max() < noise.noisy_bound(40, 16)
    assert (drawn.users == 3).sum() / count == pytest.approx(0.75**3, rel=0.02)


def test_only_a_first_runs_counts_are_exact(tmp_path):
    def counted(users, name, earlier):
        rows = [(user, item) for user in range(users) for item in range(40) if (user + item) % 3]
        config = {"out": tmp_path / name, "rounds": 0, "split": "none", "continue-from": earlier}
        frame, logged = pd.DataFrame(rows, columns=["user", "item"]), {}

        def listen(message, context):
            reply, request = app(message, context), Request.unpack(message.content)
            if request.question.name == "counts":
                tables = Reply.unpack(reply.content).entries[0]
                logged.update({n: t for n, t in tables.items() if n.endswith("/counts")})
            return reply

        launch(parse(config), tables={"interactions": frame}, client_app=listen)
        return [table.values[0] for table in logged.values()]

    expected = [sum((user + item) % 3 > 0 for user in range(300)) for item in range(40)]
    assert sum(counted(300, "first", "none")).tolist() == expected
    (later,) = counted(600, "second", tmp_path / "first")
    assert later.mean() == pytest.approx(200, rel=0.1) and later.std() > 5  # each would be 200
