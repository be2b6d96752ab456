"""`tutti selftest`: proves each kernel and each way of training on this machine, with no network."""
