"""Running ASE calculators on the real atoms of structures."""
