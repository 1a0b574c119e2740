"""The form that `gcn` and `dnn` take under a budget."""
