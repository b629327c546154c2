"""What a model says of the material: its convex hull, its ground states and its thermal averages."""
