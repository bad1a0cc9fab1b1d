"""Federated learning with no server. The Python API is `veilsum.api`."""
