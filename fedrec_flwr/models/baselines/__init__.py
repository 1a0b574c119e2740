"""The field's usual baselines."""
