"""The HTTP service of `fedrec serve`."""
