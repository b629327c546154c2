"""Cheap values from a potential or any other source, and the fit that learns how far to trust them."""
