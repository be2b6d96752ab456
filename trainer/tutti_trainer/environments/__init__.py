"""Tools and environments: the processes that run them, and rollouts of several turns that call them."""
