"""Budgets, noise, masks and pseudo-interactions."""
