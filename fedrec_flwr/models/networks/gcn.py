"""The ranker: a graph convolution from a user's latest rows to each candidate, and a small MLP.

It has no weight for any item or user. Every user has the same number of edges, so the messages are
one dense array. PyG's `MessagePassing` gives the same numbers, several times more slowly.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from fedrec_flwr.models.graph.description import ABSENT

_CHANNELS, _HIDDEN = 8, 32


class GraphConvolution(nn.Module):
    """A ReLU message on each edge. Each channel attends over the rows by their own features."""

    def __init__(self, edge_features: int, source_features: int) -> None:
        super().__init__()
        self.edge = nn.Linear(edge_features, _CHANNELS, bias=False)
        self.source = nn.Linear(source_features, _CHANNELS)
        self.attention = nn.Linear(source_features, _CHANNELS, bias=False)
        nn.init.normal_(self.edge.weight, std=edge_features**-0.5)
        nn.init.normal_(self.source.weight, std=0.3 * source_features**-0.5)
        nn.init.zeros_(self.source.bias)
        nn.init.zeros_(self.attention.weight)
        # The first feature is the row's age: channels start between all rows and the latest.
        self.attention.weight.data[:, 0] = -torch.linspace(0, 3, _CHANNELS)

    def forward(self, edges: Tensor, sources: Tensor, present: Tensor) -> Tensor:
        """Users x candidates x channels."""
        users, _, rows, candidates = edges.shape
        attention = self.attention(sources).masked_fill(~present[..., None], ABSENT).softmax(1)
        messages = self.edge.weight.expand(users, -1, -1).bmm(edges.flatten(2))
        messages = messages.view(users, -1, rows, candidates) + self.source(sources).mT[..., None]
        return (attention.mT[:, :, None] @ messages.relu_())[:, :, 0].mT


class Ranker(nn.Module):
    """It adds a correction to each candidate's score by the blend, which is 0 at first."""

    def __init__(
        self,
        candidate_features: int,
        user_features: int,
        edge_features: int,
        source_features: int,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        width = candidate_features + (_CHANNELS if edge_features else 0)
        self.convolution = (
            GraphConvolution(edge_features, source_features) if edge_features else None
        )
        self.hidden = nn.Linear(width, _HIDDEN, bias=False)
        self.user = nn.Linear(user_features, _HIDDEN)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(_HIDDEN, 1, bias=False)
        self.skip = nn.Linear(width, 1, bias=False)
        nn.init.normal_(self.hidden.weight, std=width**-0.5)
        nn.init.normal_(self.user.weight, std=user_features**-0.5)
        for zeros in (self.user.bias, self.output.weight, self.skip.weight):
            nn.init.zeros_(zeros)

    def forward(
        self, candidates: Tensor, user: Tensor, edges: Tensor, sources: Tensor, present: Tensor
    ) -> Tensor:
        """Users x candidates. `Subgraphs` describes the arguments."""
        if self.convolution is not None:
            candidates = torch.cat([candidates, self.convolution(edges, sources, present)], dim=2)
        hidden = (self.hidden(candidates) + self.user(user)[:, None]).relu_()
        return (self.output(self.dropout(hidden)) + self.skip(candidates))[..., 0]
