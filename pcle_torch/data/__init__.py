"""Cohort tables, image files and the cache."""
