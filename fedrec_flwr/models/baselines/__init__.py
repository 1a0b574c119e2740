"""The simple lists that every result is set beside."""
