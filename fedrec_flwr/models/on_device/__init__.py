"""The models of papers in which each user is a client. They run in numpy."""
