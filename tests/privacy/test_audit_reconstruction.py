"""Each attack works with the floor off, and fails with it on."""

import io
from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from fedrec_flwr.config import parse
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.partitioned import read_data
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.experiments.audit import factorisation
from fedrec_flwr.experiments.audit.planting import random_histories, with_planted
from fedrec_flwr.experiments.audit.reconstruction import (
    HOLDER,
    MEMBER,
    SERVER,
    _AttackedRun,
    reconstruction,
)
from fedrec_flwr.experiments.audit.scoring import Candidates, TrueHistories, item_sets
from fedrec_flwr.models.two_stage import gcn, opening, shortlists
from fedrec_flwr.privacy.floor import masked
from fedrec_flwr.system.progress import Progress


def baskets(users, items, shortest, longest):
    """Random ones in a random order, each on one of 400 days."""
    generator = np.random.default_rng(0)
    user = np.repeat(np.arange(users), generator.integers(shortest, longest + 1, users))
    time = 1.6e9 + 86_400 * generator.integers(400, size=users)[user] + generator.random(len(user))
    item = generator.integers(items, size=len(user))
    rows = pd.DataFrame({"user": user, "item": item, "timestamp": time})
    return rows.drop_duplicates(["user", "item"])


def attacked(rows, floors=(), users=None, **settings):
    config = parse(settings)
    found = reconstruction(config, read_data(config, rows, users=users), Progress(), floors)
    return found.set_index(["min-shared-users", "target", "observer", "attack"]).sort_index()


@pytest.fixture(scope="module")
def sparse():
    rows = baskets(800, 700, 5, 9)
    longest = pd.DataFrame({"user": 800, "item": np.arange(0, 700, 7), "timestamp": 1.6e9})
    users = pd.DataFrame({"user": np.arange(801), "town": [f"t{n % 50}" for n in range(801)]})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(masked, "_SMALL_TALLY", 0)  # hashed cells, as with a large catalogue
        patch.setattr(factorisation, "_OPERATIONS", 1e9)
        return attacked(pd.concat([rows, longest]), users=users, model="dnn", rounds=1)


@pytest.fixture(scope="module")
def few():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(factorisation, "_MOST_STEPS", 600)
        return attacked(generate(50, 260, 2000), rounds=0, goal="random", min_rating="none")


@pytest.mark.parametrize("observer", [SERVER, MEMBER, HOLDER])
@pytest.mark.parametrize("attack", ["cliques", "matching pursuit", "chains"])
def test_sparse_histories_are_rebuilt_without_the_floor(sparse, observer, attack):
    assert sparse.loc[1, "histories", observer, attack].share > 0.3


def test_the_lowest_bit_gives_the_longest_history(sparse):
    assert sparse.loc[1, "histories", SERVER, "lowest bits"].right >= 1


@pytest.mark.parametrize(
    ("observer", "attack"),
    [(SERVER, "factorisation"), (MEMBER, "factorisation"), (HOLDER, "span of the basis")],
)
def test_few_users_are_rebuilt_without_the_floor(few, observer, attack):
    assert few.loc[1, "histories", observer, attack].share > 0.3


@pytest.mark.parametrize(
    ("observer", "attack", "least"),
    [
        *[(observer, "graph", 0.9) for observer in (SERVER, MEMBER, HOLDER)],
        (SERVER, "FedAvg updates", 0.7),
        (MEMBER, "FedAvg updates", 0.7),
        (SERVER, "attribute values", 0.55),
        (SERVER, "periods", 0.55),
        (MEMBER, "bitmap", 0.8),
        (HOLDER, "basis", 0.9),
        (HOLDER, "trained rows", 0.6),
        (HOLDER, "a new user's lists", 0.9),
    ],
)
def test_rare_pairs_are_told_without_the_floor(sparse, observer, attack, least):
    assert sparse.loc[1, "rare pairs", observer, attack].auc > least


def test_the_floor_stops_the_server_and_the_holder(sparse, few):
    for found in (sparse, few):
        histories = found.loc[3, "histories"].loc[[SERVER, HOLDER]]
        assert histories.right.max() == 0
        assert histories["share-on-opened"].max() < 0.15
    pairs = sparse.loc[3, "rare pairs"].loc[[SERVER, HOLDER]]
    assert len(pairs) >= 6 and pairs.lift.max() < 2 and pairs.auc.max() < 0.55


def test_the_rankers_updates_tell_less_of_a_next_row_the_more_users_train(monkeypatch):
    def told():
        found = attacked(generate(500, 300, 9000), [3], goal="leave-one-out", rounds=4, patience=0)
        return found.loc[3, "next rows", SERVER, "ranker"]

    monkeypatch.setattr(_AttackedRun, "_graph", lambda *_: None)  # for speed
    among_all = told()
    assert among_all.targets > 100 and among_all.auc < 0.8
    monkeypatch.setattr(shortlists, "_JUDGES", 0.99)
    monkeypatch.setattr(gcn, "FEWEST_EXAMPLES", 1)
    among_few = told()
    assert among_few.targets < 10 and among_few.auc > 0.8


@pytest.mark.slow
def test_the_limit_on_items_keeps_the_opened_sums_from_being_solved(monkeypatch):
    generator = np.random.default_rng(0)
    had = generator.random((80, 130)) < np.geomspace(0.04, 0.7, 80)[:, None]
    rows = pd.DataFrame(np.argwhere(had), columns=["user", "item"])
    monkeypatch.setattr(
        factorisation, "_MOST_STEPS", 3000
    )  # cut short, its result is left to chance
    monkeypatch.setattr(opening, "_SHORTEST", 0)

    def rebuilt():
        found = attacked(rows, [3], rounds=0)
        return found.loc[3, "histories", SERVER, "factorisation"]["share-on-opened"]

    assert rebuilt() < 0.1
    monkeypatch.setattr(opening, "_ITEMS_A_USER", 1.5)
    assert rebuilt() > 0.8


@pytest.mark.slow
def test_coarser_sums_keep_a_large_member_from_solving_for_few_others(monkeypatch):
    generator = np.random.default_rng(0)
    had = generator.random((80, 130)) < np.geomspace(0.15, 0.5, 80)[:, None]
    rows = pd.DataFrame(np.argwhere(had), columns=["user", "item"])
    monkeypatch.setattr(factorisation, "_MOST_STEPS", 3000)

    def rebuilt():
        found = attacked(rows, [3], rounds=0)
        return found.loc[3, "histories", MEMBER, "factorisation"]["share-on-opened"]

    assert rebuilt() < 0.1
    monkeypatch.setattr("fedrec_flwr.models.parts.sums.steps_for_pairs", lambda users: 8)
    assert rebuilt() > 0.3


def test_only_an_exact_guess_of_a_rare_history_counts():
    sets = [[0, 1], [0, 1], [0, 1], [2, 3, 4], [2, 3, 4], [1, 5, 6], [0, 2, 6], [7]]
    rows = pd.DataFrame([(u, i) for u, s in enumerate(sets) for i in s], columns=["user", "item"])
    users = Histories.of(read_data(parse({}), rows), 0, False, None)
    truth = TrueHistories(users, users, np.arange(6), np.ones(8, bool))
    guesses = [[0, 1], [7], [4, 3, 2], [2, 3, 4], [1, 5], [0, 2, 6, 7], [0, 2, 6]]
    expected = {"targets": 4, "guesses": 3, "right": 2, "share": 0.5, "share-on-opened": 0.75}
    assert truth.judge(guesses, 3) == expected
    assert truth.judge(guesses, 4)["right"] == 3


@pytest.mark.parametrize("seed", range(3))
def test_candidates_are_rare_and_true_only_within_one_planted_user(seed):
    generator = np.random.default_rng(seed)
    planted = random_histories(np.ones(150), 12, 6, generator)
    data = with_planted(generate(80, 150, 900, seed), planted, generator)
    assert data.user_ids.tolist() == sorted(data.user_ids)
    users = Histories.of(data, 0, True, data.min_rating)
    assert item_sets(users)[80:] == [set(history) for history in planted]
    holders = Counter(pair for own in item_sets(users) for pair in combinations(sorted(own), 2))
    own = {pair for history in planted.tolist() for pair in combinations(history, 2)}
    candidates = Candidates.of(users, planted, np.ones(92, bool))
    pairs = list(map(tuple, candidates.pairs.T.tolist()))
    assert max(holders[pair] for pair in pairs) == 2
    assert [pair in own for pair in pairs] == candidates.true.tolist()
    assert 0.7 < candidates.judge(np.zeros(len(pairs)))["auc"] * 2 < 1.3


def test_the_command_prints_one_table_as_csv_and_all_in_a_terminal(fedrec, small_data):
    options = ["audit", "--data", small_data, "--model", "popularity", "--epsilon", "1"]
    result = fedrec(*options, "--table", "reconstruction", "--format", "csv")
    found = pd.read_csv(io.StringIO(result.stdout))
    assert set(found["min-shared-users"]) == {3, 1} and found.lift.notna().all()
    headers = [table.split()[0] for table in fedrec(*options).stdout.split("\n\n")]
    assert headers == ["protection", "epsilon", "min-shared-users"]
    refused = fedrec("audit", "--table", "noise", "--epsilon", "off")
    assert refused.exit_code and "needs an epsilon" in refused.stderr
