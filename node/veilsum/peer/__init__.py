"""What a peer does next, given the chain and its journal. No I/O happens here."""
