"""How ranks and agents learn of each other: the shared store and heartbeats."""
