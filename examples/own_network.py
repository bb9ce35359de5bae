"""Train your own network with pcle_torch's modules, in a Lightning loop."""

import lightning
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

from pcle_torch import Vocabulary, nn


def textures(count):
    """Stripes under noise, which run across or down. Put your own images and labels here."""
    labels, stripes = torch.arange(count) % 2, torch.arange(32).mul(1.5).sin().expand(32, 32)
    images = 0.3 * torch.stack([stripes, stripes.T])[labels] + torch.randn(count, 32, 32)
    return TensorDataset(images[:, None], labels)


class Retrieval(lightning.LightningModule):
    def __init__(self, images, words=8):
        super().__init__()
        self.network = torch.nn.Sequential(torch.nn.Conv2d(1, 16, 5, 2), torch.nn.ReLU())
        self.words = Vocabulary(words).fit(self.describe(images).flatten(0, 1).detach()).module()
        self.distance, self.loss = nn.WeightedChi2(words), nn.PairLoss()

    def describe(self, images):
        """(B, 1, H, W) → (B, N, D)."""
        return F.normalize(self.network(images).flatten(2).mT, dim=2)

    def forward(self, images):
        """The distances among the images, (B, B)."""
        signatures = self.words(self.describe(images))
        return self.distance(signatures, signatures)

    def training_step(self, batch):
        images, labels = batch
        i, j = torch.triu_indices(len(images), len(images), 1, device=self.device)
        return self.loss(self(images)[i, j], labels[i] == labels[j]) + 0.1 * self.distance.penalty()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


@torch.no_grad()
def accuracy(model, images, labels):
    """How often an image's nearest neighbour has its label."""
    nearest = model(images).fill_diagonal_(torch.inf).argmin(1)
    return (labels[nearest] == labels).float().mean().item()


torch.manual_seed(0)
train, test = textures(128), textures(128)
model = Retrieval(train.tensors[0])
print(f"before: {accuracy(model, *test.tensors):.2f}")
trainer = lightning.Trainer(
    max_epochs=15, logger=False, enable_checkpointing=False, enable_progress_bar=False
)
trainer.fit(model, DataLoader(train, 32, shuffle=True))
print(f"after: {accuracy(model, *test.tensors):.2f}")
