"""The part of tutti that runs inside a training process."""
