"""Enumerating, sampling, filtering and generating structures."""
