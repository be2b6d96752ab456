"""The loop, and what it saves."""
