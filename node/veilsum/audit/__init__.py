"""Replaying a federation from its record, trusting no member."""
