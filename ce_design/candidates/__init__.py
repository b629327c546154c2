"""The structures to choose from, enumerated or sampled."""
