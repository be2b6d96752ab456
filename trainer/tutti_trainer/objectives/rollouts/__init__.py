"""For GRPO: samples completions from the current weights, and rewards them."""
