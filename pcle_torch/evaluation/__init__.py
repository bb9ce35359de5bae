"""Splits, measures and the cross-validation protocol."""
