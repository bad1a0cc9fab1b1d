"""Chains and IPFS nodes on this machine, throwaway or lasting, and the programs that run them."""
