"""From users' atoms, ideal or relaxed, to occupations of the lattice."""
