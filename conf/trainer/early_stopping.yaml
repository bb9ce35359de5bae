callbacks:
  early_stopping:
    _target_: lightning.pytorch.callbacks.EarlyStopping
    monitor: val_kendall_tau
    mode: max
    patience: 2
