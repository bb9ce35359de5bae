# @package _global_
# The most accurate method. It needs the `deep` extra, and downloads DINOv2-small once.
method: fused
deep:
  rotations: 4  # the probe turns freely
memory_mb: 2048  # holds the four classical views between folds
