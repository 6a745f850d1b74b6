"""`python worker.py` is `nextcall worker`."""

import sys

from nextcall.cli import main

if __name__ == "__main__":
    main(["worker", *sys.argv[1:]])
