"""The `graphcluster` command."""

import signal
import sys

from . import _native


def main() -> None:
    # Python's SIGINT handler only sets a flag, and run_command never returns to the interpreter that checks it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _native.run_command(["graphcluster", *sys.argv[1:]])


if __name__ == "__main__":
    main()
