"""Test suites that the author of a plug-in can run with pytest."""
