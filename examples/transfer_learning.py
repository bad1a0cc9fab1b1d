"""Fine-tunes the top of a pretrained text model. --data is a CSV file with `text`, and `label` as 0 or 1."""

import polars as pl
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"


def model():
    network = AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=2)
    for name, parameter in network.named_parameters():  # the frozen ones never leave a peer
        parameter.requires_grad = name.startswith(("classifier", "bert.pooler", "bert.encoder.layer.5.attention"))
    return network


def data(path):
    texts, labels = pl.read_csv(path).select("text", "label")
    tokens = AutoTokenizer.from_pretrained(NAME)(list(texts), padding=True, truncation=True, return_tensors="pt")
    return [{"labels": label} | {key: tokens[key][row] for key in tokens} for row, label in enumerate(labels)]


def optimizer(parameters):
    return torch.optim.Adam(parameters, 1e-3)
