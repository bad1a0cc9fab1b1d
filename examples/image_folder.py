"""Images in a folder for each class: `veilsum simulate --task examples/image_folder.py --data FOLDER`."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

CLASSES = ["normal", "abnormal"]  # listed here, so that a peer which lacks one still numbers them alike


def model():
    layers = [nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(32, len(CLASSES)))


def data(path):
    files = [file for file in sorted(Path(path).glob("*/[!.]*")) if file.suffix.lower() in (".png", ".jpg", ".jpeg")]
    pixels = (np.array(Image.open(file).convert("RGB").resize((32, 32))) for file in files)
    images = (torch.tensor(image).permute(2, 0, 1) / 127.5 - 1 for image in pixels)
    return [(image, CLASSES.index(file.parent.name)) for image, file in zip(images, files, strict=True)]
