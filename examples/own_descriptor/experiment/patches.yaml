# @package _global_
views:
  patches:
    _target_: patches.Patches
    radius: 4
    step: 8
method: patches
