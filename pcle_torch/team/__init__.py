"""Sharing one job among several processes."""
