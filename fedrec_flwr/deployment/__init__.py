"""Preparing a federation of real machines: its keys, and what each machine starts."""
