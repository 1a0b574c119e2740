"""Full ranking, and metrics as sums over users."""
