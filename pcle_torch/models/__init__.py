"""Distances and things that are fitted. Tensors in, tensors out."""
