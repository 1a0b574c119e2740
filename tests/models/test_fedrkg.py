"""FedRKG's layers by hand, its neighbourhoods, and the files of a knowledge graph."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fedrec_flwr import FedrecError, train
from fedrec_flwr.config import parse
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.data.reading.triples import KnowledgeGraph
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.models.networks.fedrkg import FedRkg
from fedrec_flwr.models.networks.neighbourhoods import sample_neighbourhoods
from fedrec_flwr.models.networks.pair_network import Nodes
from fedrec_flwr.runs.folder import RunFolder

DATA = generate(12, 30, 150, seed=2)
USERS = Histories.of(DATA, 0, False, None)
CATALOGUE = Catalogue(np.array(["1", "2", "3"], object), None, (), np.zeros((3, 0), np.float32))


def logits(weights, fixed, depth, dimensions):
    options = {"neighbours": 2, "depth": depth}
    model = FedRkg(parse({"dimensions": dimensions, "model-options": options}), DATA.public)
    nodes = Nodes(USERS, np.zeros((len(fixed["items"]), 0)), fixed, fixed["items"])
    network = model.loaded({name: tensor.numpy() for name, tensor in weights.items()})
    users, items = network(network.user, network.item, nodes, None)
    return network.match(users[:, None], items)


def test_the_layer_by_hand():
    """The user likes the two relations as ln 3 and 0, so the neighbours weigh 3/4 and 1/4."""
    weights = {
        "user": [[1.0, 2.0]],
        "item": [[0.1, 0.2]],
        "entity": [[0.4, 0.0], [0.0, -0.8]],
        "relation": [[0.0, 0.0], [math.log(3), 0.0], [2.0, -1.0]],
        "weight": [[1.0, 2.0], [3.0, -1.0]],
        "bias": [0.1, -0.2],
    }
    fixed = {"items": [0], "neighbours": [[1, 2]], "relations": [[1, 2]], "entities": [2]}
    weights = {name: torch.tensor(value) for name, value in weights.items()}
    ours = logits(weights, {name: np.array(value) for name, value in fixed.items()}, 1, 2)
    # Item plus neighbours: (0.1 + 0.3, 0.2 - 0.2). Through the layer: (0.5, 0.6).
    assert ours.item() == pytest.approx(math.tanh(0.5) + 2 * math.tanh(0.6))


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_deeper_layers_are_the_recursion(depth):
    generator, learned = np.random.default_rng(depth), np.arange(0, 30, 2)
    graph = KnowledgeGraph.of_attributes(DATA.public.catalogue)
    fixed = sample_neighbourhoods(graph, learned, 30, 2, depth, generator) | {"items": learned}
    rows = {"user": 2, "item": 15, "entity": fixed["entities"][0], "relation": 9, "weight": 3}
    weights = {name: torch.tensor(generator.normal(size=(n, 3))) for name, n in rows.items()}
    weights["bias"] = torch.tensor(generator.normal(size=3))
    table = torch.cat([torch.zeros(1, 3), weights["entity"], weights["item"]])

    def vector(user, place, node, layer):
        """The children of a tree's node n are 2n + 1 and 2n + 2."""
        nodes, relations = (fixed[name][learned[place]] for name in ("neighbours", "relations"))
        if not layer:
            return table[nodes[node - 1]] if node else weights["item"][place]
        shares = (weights["relation"][relations[2 * node : 2 * node + 2]] @ user).softmax(0)
        around = torch.stack([vector(user, place, 2 * node + k, layer - 1) for k in (1, 2)])
        total = vector(user, place, node, layer - 1) + shares @ around
        total = total @ weights["weight"] + weights["bias"]
        return total.tanh() if layer == depth else total.sigmoid()

    theirs = [[u @ vector(u, place, 0, depth) for place in range(15)] for u in weights["user"]]
    np.testing.assert_allclose(logits(weights, fixed, depth, 3), theirs, atol=1e-4)


@settings(max_examples=50)
@given(st.sets(st.tuples(st.integers(0, 9), st.integers(0, 2), st.integers(0, 9)), max_size=25))
def test_neighbours_are_edges_of_the_graph_and_repeat_only_where_there_are_too_few(triples):
    graph = KnowledgeGraph(np.array(sorted(triples), int).reshape(-1, 3), 10)
    found = sample_neighbourhoods(graph, np.arange(10), 10, 3, 1, np.random.default_rng(0))
    edges = [*triples, *((tail, relation, head) for head, relation, tail in triples)]
    for item in range(10):
        own = [(relation + 1, tail + 1) for head, relation, tail in edges if head == item]
        drawn = set(zip(found["relations"][item], found["neighbours"][item], strict=True))
        assert drawn == set(own or [(0, 0)]) if len(own) <= 3 else drawn <= set(own)


def test_only_what_links_a_learned_item_to_something_gets_a_row():
    shared, lone, of_rare_items = [[0, 0, 3], [1, 0, 3]], [[0, 1, 4]], [[1, 1, 5], [2, 1, 5]]
    graph = KnowledgeGraph(np.array(shared + lone + of_rare_items), 6)
    found = sample_neighbourhoods(graph, np.array([0]), 3, 2, 1, np.random.default_rng(0))
    assert found["entities"] == 1 and np.sort(found["neighbours"]).tolist() == [
        [1, 1],
        [0, 1],
        [0, 0],
    ]


# Entities 3 and 4 are Ann and Drama; relation 0 is director.
TRIPLES = [[0, 0, 3], [0, 1, 4], [1, 1, 4]]
RECBOLE = "head_id:token\trelation_id:token\ttail_id:token\n"


@pytest.mark.parametrize(
    "files",
    [
        {"g.csv": "head,relation,tail\n1,director,Ann\n1,genre,Drama\n2,genre,Drama\n"},
        {"g.csv": "Object;Subject;Predicate;n\nAnn;1;director;\nDrama;1;genre;\nDrama;2;genre;\n"},
        {"g.txt": "1\tdirector\tAnn\n1\tgenre\tDrama\n2\tgenre\tDrama\n2\tgenre\tDrama"},
        {"g.txt": "1 director Ann\n1 genre Drama\n2 genre Drama\n"},
        {
            "g.kg": RECBOLE + "m.a\tdirector\tAnn\nm.a\tgenre\tDrama\nm.b\tgenre\tDrama\n",
            "g.link": "item_id:token\tentity_id:token\n1\tm.a\n2\tm.b\n99\tDrama\n",
        },
    ],
)  # fmt: skip
def test_triples_are_read(files):
    for name, text in files.items():
        Path(name).write_text(text)
    graph = KnowledgeGraph.read(Path(next(iter(files))), None, CATALOGUE)
    assert (graph.triples.tolist(), graph.entities) == (TRIPLES, 5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,Drama\n2,Drama\n", "it has 2 columns. Expected are head, relation, tail"),
        ("head,relation,tail\n1,genre,Drama\n2,,Drama\n", "line 3: the relation is missing"),
        ("head,relation,tail\n", "no rows"),
        ("", "empty"),
        ("m.a,genre,Drama\nm.b,genre,Drama\n", "none of its entities.*Give links"),
    ],
)
def test_a_faulty_graph_is_refused_with_its_cause(text, cause):
    Path("g.csv").write_text(text)
    with pytest.raises(FedrecError, match=cause):
        KnowledgeGraph.read(Path("g.csv"), None, CATALOGUE)


def test_the_server_s_graph_reaches_sites_that_have_no_file(small_data, fedrec, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "deployment")
    from sites import SiteGrid, model_of

    assert fedrec("partition", small_data, "sites", "--clients", 4).exit_code == 0
    data = Path(shutil.copytree(small_data, "data"))
    for folder in (data, Path("sites/public")):
        lines = "".join(f"{item}\tremainder\tr{item % 7}\n" for item in range(1, 60))
        (folder / "films.kg").write_text(RECBOLE + lines)
    brief = {"model": "fedrkg", "rounds": 2, "patience": 0, "clients": 4, "pseudo-ratio": 0}
    brief["model-options"] = "noise=false"
    SiteGrid(Path("sites").absolute()).train(**brief)
    run = train(data, out="simulated", progress=False, **brief)
    assert model_of() == model_of("simulated")
    assert len(RunFolder(run.path).read_model()["entity"]) == 7
