"""Where the tissue is in an image. Tensors in, tensors out."""
