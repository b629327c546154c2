"""Priors, the fit, and what a fit predicts."""
