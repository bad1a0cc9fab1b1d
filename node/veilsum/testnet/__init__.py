"""A throwaway chain and IPFS node on this machine, and the programs that run them."""
