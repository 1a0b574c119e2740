"""A fixed number of sampled neighbours for each item of a knowledge graph, and for theirs."""

from __future__ import annotations

import numpy as np

from fedrec_flwr.data.histories import starts_of
from fedrec_flwr.data.reading.triples import KnowledgeGraph
from fedrec_flwr.storage import Arrays


def sample_neighbourhoods(
    graph: KnowledgeGraph,
    learned: np.ndarray,
    items: int,
    fan: int,
    depth: int,
    generator: np.random.Generator,
) -> Arrays:
    """`neighbours` and `relations` of each item, hop by hop, and the number of `entities`.

    A neighbour is 0 for none, then counts those entities, and then the `learned` items. Only what
    a learned item reaches is an entity: no other row would be trained.
    """
    neighbour, relation = _sample(graph, items, fan, generator)
    hop, nodes, relations = np.arange(items)[:, None], [], []
    for _ in range(depth):
        relations.append(relation[hop].reshape(items, -1))
        nodes.append(hop := neighbour[hop].reshape(items, -1))
    tree = np.hstack(nodes)
    entities = np.setdiff1d(tree[learned], np.concatenate([learned, [graph.entities]]))
    number = np.zeros(graph.entities + 1, np.int32)
    number[np.append(entities, learned)] = 1 + np.arange(len(entities) + len(learned))
    return {
        "neighbours": number[tree],
        "relations": np.hstack(relations),
        "entities": np.array([len(entities)]),
    }


def _sample(
    graph: KnowledgeGraph, items: int, fan: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Along edges in both directions; too few are repeated. One more entity stands for none."""
    edges = np.vstack([graph.triples, graph.triples[:, ::-1]])
    # An entity with a single neighbour links it to nothing.
    ends = np.unique(edges[:, 0] * graph.entities + edges[:, 2]) // graph.entities
    links = (np.bincount(ends, minlength=graph.entities) > 1) | (np.arange(graph.entities) < items)
    edges = generator.permutation(edges[links[edges[:, 2]]])
    edges = edges[np.argsort(edges[:, 0], kind="stable")]
    degree = np.bincount(edges[:, 0], minlength=graph.entities + 1)[:, None]
    places = starts_of(degree[:, 0])[:-1, None] + np.arange(fan) % degree.clip(min=1)
    edges = np.vstack([edges, [0, -1, graph.entities]])[np.where(degree, places, -1)]
    return edges[..., 2], edges[..., 1].astype(np.int32) + 1
