"""Torch modules: descriptors, aggregations, distances and losses."""

from pcle_torch.nn.aggregation import VLAD, SoftWords
from pcle_torch.nn.backbones import load_backbone
from pcle_torch.nn.deep import DeepTokens
from pcle_torch.nn.descriptors import Descriptors
from pcle_torch.nn.fisher import FisherProjection
from pcle_torch.nn.haralick import Haralick
from pcle_torch.nn.hh_sift import HarrisHessianSIFT
from pcle_torch.nn.hog import HoG
from pcle_torch.nn.metrics import SemanticMatrix, WeightedChi2, WeightedEuclidean
from pcle_torch.nn.pair_loss import PairLoss
from pcle_torch.nn.sift import DenseSIFT
from pcle_torch.nn.texton import Textons

__all__ = [
    "VLAD",
    "DeepTokens",
    "DenseSIFT",
    "Descriptors",
    "FisherProjection",
    "Haralick",
    "HarrisHessianSIFT",
    "HoG",
    "PairLoss",
    "SemanticMatrix",
    "SoftWords",
    "Textons",
    "WeightedChi2",
    "WeightedEuclidean",
    "load_backbone",
]
