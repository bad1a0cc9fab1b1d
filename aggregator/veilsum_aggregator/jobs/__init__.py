"""Jobs: what is summed, and how the sum becomes the next state."""
