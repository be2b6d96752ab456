"""From files to labelled tokens, and from those to the examples of each step."""
