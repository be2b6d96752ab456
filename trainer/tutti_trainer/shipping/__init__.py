"""What leaves with a model: its record and card, merged weights, GGUF, and the push to the Hub."""
