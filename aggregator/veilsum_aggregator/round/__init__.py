"""A round, read from the chain's events. Peers and the audit read it with this same code."""
