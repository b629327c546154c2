"""Domain matrices: the second moments of the cluster vectors of a population."""
