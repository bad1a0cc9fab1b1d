"""Real peers on a local testnet, with data split among them."""
