"""Decoding: the tokens that a model writes after a prompt."""
