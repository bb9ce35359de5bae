# Every default is in pcle_torch/settings. The groups here only override them.
defaults:
  - settings
  - _self_
  - snapshot: null  # what --repeat reads
  - descriptor: null
  - aggregation: null
  - protocol: null
  - trainer: null
  - logger: null
  - experiment: null
  # Hydra's own logging prints to standard output, and closes the handlers of a calling program.
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  run:
    dir: ${output}
  sweep:
    dir: ${output}
  job:
    config:
      override_dirname:
        exclude_keys: [output]
