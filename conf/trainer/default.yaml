# Any argument of the Trainer can be added, as in trainer.log_every_n_steps=5.
precision: 32-true
