"""A module for each command, with a `run` function."""
