import sys

from tutti_trainer.main import main

sys.exit(main(sys.argv[1:]))
