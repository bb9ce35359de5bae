# It needs the extra `tensorboard`. See the logs with `tensorboard --logdir OUTPUT/metric`.
_target_: lightning.pytorch.loggers.TensorBoardLogger
default_hp_metric: false
