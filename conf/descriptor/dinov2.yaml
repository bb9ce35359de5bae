# A pretrained network's patch tokens. It needs the `deep` extra, and its settings are deep.*.
name: dinov2
