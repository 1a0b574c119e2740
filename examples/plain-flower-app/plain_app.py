"""A plain Flower app with its own `nn.Module`, trained under a privacy budget.

It takes two things from fedrec: the strategy on the server, and the mod on the clients.
"""

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from torch import nn

from client_app.mod import PrivacyBudgetMod
from strategies import WeightedFedAvg


class Classifier(nn.Module):
    """Logistic regression. Each weight gets noise, so small models suit a budget."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(2, 1)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        return self.linear(points).squeeze(1)


def examples(seed: int, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Generated points, labelled by the side of a line that they lie on."""
    points = 3 * torch.randn(count, 2, generator=torch.Generator().manual_seed(seed))
    return points, (points[:, 0] > points[:, 1]).float()


def model_of(arrays: ArrayRecord) -> Classifier:
    model = Classifier()
    model.load_state_dict(arrays.to_torch_state_dict())
    return model


def train(message: Message, context: Context) -> Message:
    """An ordinary handler: it knows nothing of the budget."""
    model = model_of(message.content.array_records["arrays"])
    points, labels = examples(1 + int(context.node_config["partition-id"]), 100)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(5):
        optimizer.zero_grad()
        loss = nn.functional.binary_cross_entropy_with_logits(model(points), labels)
        loss.backward()
        optimizer.step()
    metrics = MetricRecord({"num-examples": len(labels), "loss": loss.item()})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


def evaluate(server_round: int, arrays: ArrayRecord) -> MetricRecord:
    """On the server's own, public points."""
    points, labels = examples(0, 2000)
    correct = (model_of(arrays)(points) > 0) == labels.bool()
    return MetricRecord({"accuracy": correct.float().mean().item()})


client = ClientApp(mods=[PrivacyBudgetMod()])
client.train()(train)
server = ServerApp()


@server.main()
def main(grid: Grid, context: Context) -> None:
    settings = context.run_config
    strategy = WeightedFedAvg(
        epsilon=float(settings["epsilon"]), clip=0.1, min_available_nodes=int(settings["clients"])
    )
    arrays = ArrayRecord(Classifier().state_dict())
    strategy.start(grid, arrays, int(settings["rounds"]), evaluate_fn=evaluate)
