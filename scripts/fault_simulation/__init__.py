"""Real peers and the real contract, in simulated time, under faults that one seed decides."""
