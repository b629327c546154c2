"""Designs, audits and the files that carry them."""
