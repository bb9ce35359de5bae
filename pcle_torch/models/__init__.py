"""Estimators with `fit` and `transform`, on arrays or tensors."""
