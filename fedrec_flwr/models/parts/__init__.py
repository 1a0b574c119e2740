"""The evidence that `gcn` and `dnn` weigh, one file a part. `registry.py` lists them."""
