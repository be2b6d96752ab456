"""Loading the model, adapting it, and assembling what trains."""
