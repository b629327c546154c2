"""The Bayesian linear model on plain arrays: τ, its low-rank updates, regression and evidence."""
