"""Calculating a campaign's planned structures with an ASE calculator, in one process or in many."""
