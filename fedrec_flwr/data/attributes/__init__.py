"""User and item attributes: finding them in a table, and encoding them."""
