"""Torch modules: descriptors, aggregations, distances and losses."""
