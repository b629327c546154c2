"""Rounds of design, calculation and fitting, with the state of each structure."""
