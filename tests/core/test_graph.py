"""The parts of the default model, against direct computations."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.models.graph import eigenvectors, pairs
from fedrec_flwr.models.graph.content_likeness import ContentLikeness
from fedrec_flwr.models.graph.staircase import STRIP, Staircase, Strips, within_upload
from fedrec_flwr.models.graph.terms import Terms, TfIdf
from fedrec_flwr.models.parts import hops
from fedrec_flwr.privacy.coarse import coarse
from fedrec_flwr.privacy.floor.entries import floored
from fedrec_flwr.privacy.log import noise

DATA = generate(150, 120, 3000, seed=3)
SETTINGS = {"split": "none", "rounds": 0, "dimensions": 24}
ITEMS = 45
HISTORIES = st.lists(st.lists(st.integers(0, ITEMS - 1), unique=True), min_size=1, max_size=6)


def users_of(lists, strength=None):
    item = np.array([one for own in lists for one in own], np.int32)
    starts = starts_of(np.array([len(own) for own in lists]))
    keys, features = np.arange(len(lists), dtype=np.uint64), np.zeros((len(lists), 0))
    strength = None if strength is None else strength[item]
    return Histories(keys, features, starts, item, None, ITEMS, strength=strength)


def as_dict(entries):
    values = zip(entries.users.tolist(), *entries.values.tolist(), strict=True)
    return dict(zip(entries.keys.tolist(), values, strict=True))


def key(one, other):
    return max(one, other) * (max(one, other) + 1) // 2 + min(one, other)


def nearest_power(value, most):
    return int(min(max(2 ** round(np.log2(value)), 1), most))


@given(HISTORIES, st.booleans(), st.integers(0, 4))
def test_pairs_are_counted_and_weighted_as_by_hand(lists, events, earlier):
    strength = np.array([1, 3, 9], np.float32)[np.arange(ITEMS) % 3]
    level = [1, 2, 4] * ITEMS if events else [1] * ITEMS
    users, weights = Counter(), Counter()
    for own in lists:
        for one, other in itertools.combinations_with_replacement(own, 2):
            if not {one, other} <= set(own[:earlier]):
                weight = nearest_power(1024 * len(own) ** -0.84, 512)
                users[key(one, other)] += 1
                weights[key(one, other)] += weight * level[one] * level[other]
    new = np.array([place >= earlier for own in lists for place in range(len(own))], bool)
    found = pairs.pair_entries(users_of(lists, strength), events, new if earlier else None)
    assert as_dict(found) == {name: (users[name], weights[name]) for name in users}


@given(HISTORIES)
def test_steps_keep_their_direction(lists):
    expected = np.zeros((ITEMS, ITEMS))
    for own in lists:
        for (at, first), (later, then) in itertools.combinations(enumerate(own), 2):
            if later - at <= pairs.WINDOW:
                expected[first, then] += nearest_power(
                    64 * (len(own) / 2) ** -0.2 * (later - at) ** -0.7, 64
                )
    opened = floored(pairs.step_entries(users_of(lists)), 1)
    assert (pairs.step_matrix([opened], ITEMS, None).toarray() == expected).all()


@given(HISTORIES)
def test_the_dense_and_the_sparse_graph_are_the_weighted_gram_matrix(lists):
    users = users_of(lists)
    rows = users.matrix().toarray()
    expected = rows.T @ (rows * pairs.length_weights(users.sizes)[:, None])
    matrix = pairs.pair_matrix([floored(pairs.pair_entries(users, False), 1)], ITEMS, None)
    assert ((matrix.toarray() if sparse.issparse(matrix) else np.array(matrix)) == expected).all()
    counts, dense = users.per_item(), expected.astype(np.float32)
    one, other = (hops.strongest(m, counts, 5) for m in (Strips([dense]), sparse.csr_array(dense)))
    assert all(np.array_equal(one[name], other[name]) for name in one)


@pytest.mark.parametrize(
    "partition",
    [{"clients": 3}, {"partition": "skewed"}, {"partition": "per-user"}, {"secure_sum": False}],
)
def test_any_partition_gives_the_centralised_graph(overheard, partition, monkeypatch):
    monkeypatch.setattr(noise, "noised", lambda entries, *_: entries)  # each client draws its own
    central = overheard(DATA, "central", clients=1, **SETTINGS)[0].read_model()
    federated = overheard(DATA, "federated", **SETTINGS | partition)[0].read_model()
    names = [name for name in central if name.startswith("graph/")]
    assert len(names) > 15 and all(np.array_equal(central[n], federated[n]) for n in names)


def test_propagation_is_pyg_s_graph_convolution_and_finds_its_eigenvectors():
    from torch_geometric.nn import LGConv

    rows = Histories.of(DATA, 0, False, None).matrix().toarray()
    counts, start = rows.sum(axis=0), eigenvectors.random_basis(120, 24, 0)
    scaled = rows * (counts + 20) ** -0.42
    user, item = np.nonzero(rows)
    edges = torch.tensor(np.array([[*user, *item + 150], [*item + 150, *user]]))
    weights, layer = torch.tensor(np.tile(scaled[user, item], 2)), LGConv(normalize=False)
    nodes = torch.tensor(np.vstack([np.zeros((150, 24), np.float32), start]))
    spread = layer(layer(nodes, edges, weights), edges, weights)[150:].numpy()
    basis = eigenvectors.propagate(Strips([rows.T @ rows]), counts, start, 1)["basis"]
    assert np.abs(basis @ (basis.T @ spread) - spread).max() < 1e-4
    basis = eigenvectors.propagate(sparse.csr_array(rows.T @ rows), counts, start, 8)["basis"]
    assert np.abs(np.diag(np.linalg.svd(scaled)[2][:5] @ basis[:, :5])).min() > 0.99


@given(st.lists(st.integers(0, 10**9), min_size=1))
def test_coarse_values_are_close_few_and_in_order(values):
    values = np.sort(values)
    rounded = coarse(values)
    assert rounded == pytest.approx(values, rel=1 / 16) and (np.diff(rounded) >= 0).all()
    assert len(np.unique(coarse(np.arange(1024, 2048)))) == 9
    assert np.unique(coarse(np.arange(1024, 2048), steps=2)).tolist() == [1024, 1536, 2048]


def test_tf_idf_is_scikit_learn_s():
    from sklearn.feature_extraction.text import TfidfVectorizer

    generator = np.random.default_rng(0)
    words = ["Red", "red", "shoe", "mug,", "Tea", "a", "große", "set", "42", "<b>"]
    texts = [" ".join(generator.choice(words, generator.integers(0, 6))) for _ in range(60)]
    theirs = TfidfVectorizer(min_df=2, ngram_range=(1, 2), binary=True).fit_transform(texts)
    ours = TfIdf(texts).rows
    assert (TfIdf(texts)(texts[::-1]).toarray() == ours.toarray()[::-1]).all()
    assert (ours @ ours.T).toarray() == pytest.approx((theirs @ theirs.T).toarray(), abs=1e-5)


def test_content_is_a_ridge_regression():
    features = (np.random.default_rng(0).random((200, 30)) < 0.15).astype("f")
    catalogue = Catalogue(np.arange(200), None, (), features)
    known, liked = (
        np.arange(150),
        sparse.random_array((4, 150), density=0.1, dtype="f", random_state=1).tocsr(),
    )
    design = np.column_stack([np.ones(200), 0.8 * features / features.sum(axis=1).mean() ** 0.5])
    gram = design[known].T @ design[known] + 2 * np.eye(31)
    expected = design @ np.linalg.solve(gram, design[known].T @ liked.T.toarray())
    liked.resize((4, 200))
    content = ContentLikeness(terms := Terms(catalogue, known), known)
    for count in (10, 200):  # fewer items than terms, and more
        likeness = content.of_others(terms.of(np.arange(count)))(content.summed(liked))
        assert likeness == pytest.approx(expected[:count], abs=0.02)


@pytest.mark.parametrize("density", [0.002, 0.1])  # the sparse form and the dense one
@pytest.mark.parametrize("most_bytes", [1, 3e5, 5e5])
def test_a_staircase_holds_exactly_its_part_of_the_pairs(density, most_bytes):
    size, generator = 5 * STRIP + 17, np.random.default_rng(0)
    counts = 1000 / np.arange(3, size + 3, dtype="f") ** 0.7
    stairs, share = within_upload(counts, [10**6], most_bytes)
    lists = [generator.permutation(size)[: generator.poisson(size * density)] for _ in range(200)]
    starts, item = starts_of(np.array([*map(len, lists)])), np.concatenate(lists).astype(np.int32)
    users = Histories(np.arange(200), np.zeros((200, 0)), starts, item, None, size)
    held = np.arange(size) < np.repeat(stairs.reach, STRIP)[:size, None]
    assert (held == held.T).all() and held[0].all() and not held.all()
    assert share == pytest.approx(counts @ held @ counts / counts.sum() ** 2, rel=1e-4)

    rows = users.matrix().toarray()
    expected = held * (rows.T @ (rows * pairs.length_weights(users.sizes)[:, None]))
    opened = floored(pairs.pair_entries(users, False, reach=stairs.reach), 1)
    matrix = pairs.pair_matrix([opened], size, None, stairs.reach)
    assert isinstance(matrix, Strips) == (density > 0.01)
    assert (matrix @ np.eye(size, dtype="f") == expected).all()
    one, other = (
        hops.strongest(m, counts, 5) for m in (matrix, sparse.csr_array(expected, dtype="f"))
    )
    assert all(np.array_equal(one[name], other[name]) for name in one)
    whole, part = (
        pairs.step_matrix(
            [floored(pairs.step_entries(users, 8, reach), 1)], size, None, reach
        ).toarray()
        for reach in (None, stairs.reach)
    )
    assert (part == held * whole).all()
    assert Staircase(size, stairs.reach).keys == np.tril(held).sum()


@pytest.mark.parametrize(("density", "dense"), [(0.02, False), (0.4, True)])
def test_a_hop_is_the_plain_product_in_either_form(density, dense, monkeypatch):
    monkeypatch.setattr(hops, "_TERMS_AT_ONCE", 500)  # several pieces
    rows, table = (
        sparse.random_array(shape, density=density, dtype="f", random_state=0).tocsr()
        for shape in ((23, 30), (30, 40))
    )
    product = hops.hop_product(rows, table)
    assert isinstance(product, np.ndarray) == dense
    expected = rows.toarray() @ table.toarray()
    assert sparse.csr_array(product).toarray() == pytest.approx(expected, abs=1e-5)
