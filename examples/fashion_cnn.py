"""A small convolutional network for 28 by 28 images. See docs/methods.md."""

from torch import nn


def model():
    def stage(inputs, outputs):
        return nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.GroupNorm(4, outputs), nn.ReLU()

    head = nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)
    return nn.Sequential(*stage(1, 16), *stage(16, 32), *head)
