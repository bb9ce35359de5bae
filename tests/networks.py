"""Tiny networks with random weights, saved as users' checkpoints are."""

import torch


def tiny_dino(folder, seed=0):
    from transformers import Dinov2Config, Dinov2Model

    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        Dinov2Model(Dinov2Config(**sizes, patch_size=14, image_size=224)).save_pretrained(folder)
    return str(folder)
