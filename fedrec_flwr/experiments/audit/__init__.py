"""`fedrec audit`: attacks on simulated runs, which measure what a run gives away."""
