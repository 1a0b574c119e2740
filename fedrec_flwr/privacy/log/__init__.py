"""The log of batches: shared statistics grow in time, and nothing is released twice."""
