"""Predictions on encrypted rows: the model stays with its owner, and only the client can read the answer."""
