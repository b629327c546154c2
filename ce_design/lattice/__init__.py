"""The parent lattice, its supercells, and structures on it as occupations."""
