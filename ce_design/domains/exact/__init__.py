"""The machinery that averages cluster vectors exactly, which docs/theory.md derives."""
