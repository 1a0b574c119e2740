"""The Flower ClientApp: handlers, this node's data and state, and the gate for uploads."""
