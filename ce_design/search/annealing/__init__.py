"""Simulated annealing over subsets of rows: the chains, and their compiled loop."""
