"""Choosing the rows of a matrix that minimise τ, and bounding τ from below, on plain arrays."""
