"""The transformer block and the networks made of it."""
