"""`python -m pycaffe_lite.cli.launch TOOL ...` acts as a link with that tool's name would.

The launchers that `make-root` wrote call this module by name, so it cannot move.
"""

import sys

from pycaffe_lite.cli import main

if __name__ == "__main__":
    del sys.argv[0]
    raise SystemExit(main())
