"""What runs around the training processes: the agent, coordination, transfers, trackers and Ray."""
