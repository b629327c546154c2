"""Designing the occupations of cells that are too large to enumerate."""
