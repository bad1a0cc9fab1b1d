"""From numbers to bounded integers, and from bytes to ciphertext."""
