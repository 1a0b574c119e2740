"""The default models, `gcn` and `dnn`, and their parts."""
