# Every default is in pcle_torch/settings.py. The groups here only override them.
defaults:
  - settings
  - _self_
  - protocol: auto
  - experiment: null
