"""A graph neural network for max-cut, on a graph that is partitioned over ranks."""
