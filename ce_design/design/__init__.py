"""Choosing, generating and auditing training sets."""
