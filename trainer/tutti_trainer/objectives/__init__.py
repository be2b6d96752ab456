"""What is learned: each objective turns log-probabilities into a loss and metrics."""
