"""A federation's settings: reading them, checking them, and what they amount to."""
