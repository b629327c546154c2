"""Bayesian regression on arrays: the posterior, its evidence, and the priors that are learned from it."""
