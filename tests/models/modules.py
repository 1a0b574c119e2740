"""Modules as users would write them."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Factors(nn.Module):
    def __init__(self, num_users, num_items, width=8):
        super().__init__()
        self.users, self.items = nn.Embedding(num_users, width), nn.Embedding(num_items, width)
        self.bias = nn.Embedding(num_items, 1)
        for table in self.children():
            nn.init.normal_(table.weight, std=0.05)

    def forward(self, user, item):
        return (self.users(user) * self.items(item)).sum(1) + self.bias(item)[:, 0]


class Awkward(nn.Module):
    """Buffers, dropout, tied, frozen, lazy and private weights, odd layouts, and its own loss."""

    private = ("head",)
    negatives = 2

    def __init__(self, n_users, n_items, dropout=0.2):
        super().__init__()
        self.users = nn.Parameter(0.1 * torch.randn(6, n_users))
        self.items = nn.Parameter((0.1 * torch.randn(6, n_items)).T)
        self.frozen = nn.Parameter(torch.randn(6, 6), requires_grad=False)
        self.genres = nn.LazyLinear(6)
        self.mix = nn.Sequential(nn.Linear(6, 6, False), nn.BatchNorm1d(6), nn.Dropout(dropout))
        self.again = nn.Linear(6, 6, False)
        self.again.weight = self.mix[0].weight
        self.head, self.heat = nn.Linear(6, 1, False), nn.Parameter(torch.tensor(1.0).double())
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, user, item, item_features):
        if self.training:
            self.seen = 0.9 * self.seen + 0.1
        pair = self.users.T[user] * (self.items[item] + self.genres(item_features))
        deep = self.again(self.mix(pair @ self.frozen).tanh())
        return pair.sum(1) + 0.1 * self.head(deep)[:, 0] * self.seen

    def loss(self, scores, target):
        return nn.functional.cross_entropy(scores * self.heat, target)


class Numbered(nn.Module):
    """As PyG's examples look their nodes up."""

    def __init__(self, num_nodes):
        super().__init__()
        self.table = nn.Embedding(num_nodes, 8)
        nn.init.normal_(self.table.weight, std=0.05)
        self.register_buffer("node_id", torch.arange(num_nodes))

    def forward(self, edge_index):
        nodes = self.table(self.node_id)
        return nodes + 0.02 * torch.zeros_like(nodes).index_add(
            0, edge_index[1], nodes[edge_index[0]]
        )


class Pooled(nn.Module):
    history_length = 5

    def __init__(self, num_items):
        super().__init__()
        self.bag = nn.EmbeddingBag(num_items + 1, 8, padding_idx=num_items)
        self.out = nn.Linear(8, num_items)

    def forward(self, history):
        return self.out(self.bag(history))


class Weighted(nn.Module):
    """One layer, in which recent and well rated rows count more."""

    def __init__(self, num_nodes):
        super().__init__()
        self.nodes = nn.Parameter(0.05 * torch.randn(num_nodes, 8))

    def forward(self, edge_index, edge_weight, edge_rating, edge_time):
        weights = edge_weight * (5 + edge_rating) / (100 - edge_time / 10)
        messages = self.nodes.index_select(0, edge_index[0]) * weights[:, None]
        return self.nodes.index_add(0, edge_index[1], messages)


class Dropping(nn.Module):
    def __init__(self, num_items, checkpointed=False):
        super().__init__()
        self.items, self.checkpointed = nn.Embedding(num_items + 1, 8), checkpointed
        self.layer = nn.Sequential(nn.Dropout(0.5), nn.Linear(8, 8))

    def forward(self, history):
        pooled = self.items(history).mean(1)
        if self.checkpointed and self.training:
            return checkpoint(self.layer, pooled, use_reentrant=False) @ self.items.weight.T
        return self.layer(pooled) @ self.items.weight.T
