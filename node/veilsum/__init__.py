"""Federated learning with no server."""
