# One histogram of oriented gradients a mosaic. It takes no aggregation.
name: hog
