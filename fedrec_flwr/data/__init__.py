"""Readers, attributes, named data sets, splits and partitions. Nothing here knows Flower."""
