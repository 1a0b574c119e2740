"""From files and DataFrames to a data set, and back."""
