"""Descriptors: modules from images and masks to dense descriptors."""
