import sys

from tutti_trainer.main import main

# torchrun waits for ever for a forked rank that exits rather than returns.
if code := main(sys.argv[1:]):
    sys.exit(code)
