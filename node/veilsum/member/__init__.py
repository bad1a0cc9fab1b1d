"""A real member of a lasting federation: its home folder, its peer and relay, and its votes."""
