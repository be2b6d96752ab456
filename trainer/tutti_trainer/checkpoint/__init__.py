"""What a run keeps on disk: its checkpoints, its output folder and its finished model."""
