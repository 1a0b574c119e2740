"""The arithmetic of the item graph, on which the parts and the networks build."""
