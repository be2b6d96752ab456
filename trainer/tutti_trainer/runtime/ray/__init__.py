"""Runs a gang of agents on a Ray cluster, where no operator does."""
