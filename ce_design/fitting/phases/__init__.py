"""What a model says of the material: its convex hull and its ground states."""
