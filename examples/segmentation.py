"""Dictionary rows and Dice. --data is a .npz file of `images` and `masks`, each [rows, 1, height, width]."""

import numpy as np
from torch import nn


def model():
    return nn.Sequential(nn.Conv2d(1, 8, 5, padding=2), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 1, 3, padding=1))


def data(path):
    scans = np.load(path)
    return [{"input": image, "mask": mask} for image, mask in zip(scans["images"], scans["masks"], strict=True)]


def loss(output, batch):
    found, mask = output.sigmoid(), batch["mask"]
    return 1 - (2 * (found * mask).sum() + 1) / (found.sum() + mask.sum() + 1)


def evaluate(model, loader):
    pairs = [(model(batch["input"].float()) > 0, batch["mask"] > 0) for batch in loader]
    return {"dice": 2 * sum((a & b).sum() for a, b in pairs) / sum(a.sum() + b.sum() for a, b in pairs)}
