"""Plumbing with no science in it: argument checks, compilation, threads, progress, summaries and safe writes."""
