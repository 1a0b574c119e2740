"""The release. An editable install's metadata goes stale, and Flower takes no dynamic version."""

VERSION = "0.3.0"  # as in pyproject.toml
