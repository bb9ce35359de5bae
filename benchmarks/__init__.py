"""Timings of the public API beside its peers."""
