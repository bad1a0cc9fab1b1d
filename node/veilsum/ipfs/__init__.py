"""Storage for the blobs that are too large for the chain."""
