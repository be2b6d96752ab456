"""Runs LLaMA-Factory in a rank, with the events, saves and restarts of tutti's own trainer."""
