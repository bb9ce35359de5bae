"""Finished evaluations, read from their folders and ranked against each other."""
