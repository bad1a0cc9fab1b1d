"""The contract, seen from Python."""
