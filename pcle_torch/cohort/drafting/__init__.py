"""Drafting a cases table from a folder's files and their names."""
