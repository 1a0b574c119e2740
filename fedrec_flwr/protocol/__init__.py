"""What the ServerApp and the ClientApp say to each other."""

from fedrec_flwr.protocol.params import step_of, with_step
from fedrec_flwr.protocol.records import digest_of, from_record, to_record
from fedrec_flwr.protocol.reply import (
    HANDLER_RAISED,
    HELD_BACK,
    UNEVEN_EXTRAS,
    Greeting,
    Reply,
    Shapes,
    from_site,
    split_site,
)
from fedrec_flwr.protocol.request import (
    OPEN_ON_RESUMING,
    VERSION,
    Request,
    Roster,
    Setting,
    Task,
    first_client,
    lasting_settings,
)
from fedrec_flwr.protocol.topics import circle_of, topics_of, validation_topic

__all__ = [
    "FIRST_NODE_ID",
    "HANDLER_RAISED",
    "HELD_BACK",
    "IN_PROCESS",
    "OPEN_ON_RESUMING",
    "UNEVEN_EXTRAS",
    "VERSION",
    "WITH_MASKS",
    "Greeting",
    "Reply",
    "Request",
    "Roster",
    "Setting",
    "Shapes",
    "Task",
    "circle_of",
    "digest_of",
    "first_client",
    "from_record",
    "from_site",
    "lasting_settings",
    "split_site",
    "step_of",
    "to_record",
    "topics_of",
    "validation_topic",
    "with_step",
]

FIRST_NODE_ID = 2  # of client 0, as strategies and mods see it; Flower's server is 1
IN_PROCESS = "fedrec-in-process"  # node config: this node shares the server's process
WITH_MASKS = "with masks"  # as its value: the node masks all the same, for an audit or a test
