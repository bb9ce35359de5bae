# Every default is in pcle_torch/settings. The groups here only override them.
defaults:
  - settings
  - _self_
  - descriptor: null
  - aggregation: null
  - protocol: auto
  - trainer: null
  - logger: null
  - experiment: null
