"""What passes between Go and Python: the resolved recipe, events and errors."""
