"""`python -m acoll` is the `acoll` command."""

import sys

from acollpy.cli import main

sys.exit(main())
