"""Sends the events of a run to experiment trackers. Nothing here may import torch."""
