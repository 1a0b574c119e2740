"""Which run settings each experiment takes. The command line reads this without heavy imports."""

from fedrec_flwr.config.read_options import ReadOptions

VARIED_IN_A_COMPARISON = ("model", "strategy", "epsilon", "trust", "mechanism")
OPEN_IN_A_REPRODUCTION = (
    *ReadOptions.model_fields, "data", "clients", "partition", "split", "sampled_negatives",
    "rounds", "local_epochs", "seed", "device", "out",
)  # fmt: skip
