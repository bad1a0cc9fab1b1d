"""A task of your own: `veilsum simulate --task examples/digits_cnn.py --set epochs=3`."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset


def model():
    return nn.Sequential(nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 6 * 6, 10))


def data(path):
    digits = load_digits()  # your own task would read `path`, the value of --data
    return TensorDataset(torch.tensor(digits.images[:, None] / 16).float(), torch.tensor(digits.target))
