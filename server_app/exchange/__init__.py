"""Reaching the clients: membership, transport and sums."""
