"""`python -m tfpp`."""

import sys

from tfpp.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
