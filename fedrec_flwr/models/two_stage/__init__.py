"""`gcn` and `dnn`: a blend of parts picks candidates, and a ranker orders them."""
