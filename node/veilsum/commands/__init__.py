"""One typed function for each command. `veilsum.api` gathers them."""
