"""The I/O around peers: the loop, and the journal."""
