"""Where a model is trained."""

from collections.abc import Callable

import torch
from torch import nn

CPU = torch.device("cpu")


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps") if torch.backends.mps.is_available() else CPU


def move(model: nn.Module, device: torch.device) -> Callable[[torch.Tensor], torch.Tensor]:
    """Move the model, and return what brings a batch's tensors to it."""
    # Apple's GPUs have no float64.
    if device.type == "mps" and any(t.dtype == torch.float64 for t in (*model.parameters(), *model.buffers())):
        device = CPU
    if device != CPU:
        model.to(device)
    narrow = {torch.float64: torch.float32} if device.type == "mps" else {}
    return lambda tensor: tensor.to(device, narrow.get(tensor.dtype, tensor.dtype))
