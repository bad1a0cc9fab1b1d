"""Privacy modes: how an update is hidden, measured and summed."""
