"""A small tanh network for 28 by 28 images, which bears privacy noise well. See docs/privacy.md."""

import torch
from torch import nn


def model():
    def stage(inputs, outputs, **shape):
        return nn.Conv2d(inputs, outputs, stride=2, **shape), nn.Tanh(), nn.MaxPool2d(2, 1)

    images = nn.Flatten(), nn.Unflatten(1, (1, 28, 28))
    features = *stage(1, 16, kernel_size=8, padding=2), *stage(16, 32, kernel_size=4)
    return nn.Sequential(*images, *features, nn.Flatten(), nn.Linear(512, 32), nn.Tanh(), nn.Linear(32, 10))


def optimizer(parameters, lr):
    return torch.optim.SGD(parameters, lr, momentum=0.9)
