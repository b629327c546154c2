"""The convex relaxation of a selection: the weights, the bound that they give, and the screening of the pool."""
