"""Differential privacy, on the trainer's side. Opacus is slow to import, so `dp_sgd` is imported late."""
