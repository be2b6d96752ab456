"""The first process of each replica. It prepares the node, runs torchrun, and regroups after a fault.

It is Python with only the standard library, because that is all that a stock PyTorch image is sure to have.
"""
