"""Exhibits of a clinical study: its levels and subgroups, and the ranking of its runs."""
