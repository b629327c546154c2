"""Which compositions are allowed, and the convex hull over them."""
