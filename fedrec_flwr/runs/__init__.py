"""The run folder, the recommender loaded from it, and its report."""
