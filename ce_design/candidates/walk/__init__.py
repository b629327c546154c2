"""The compiled Monte Carlo walk among the occupations of one cell, which a ``Walker`` sets up."""
