"""The entry point of `fastmix` and `python -m fastmix`."""

import signal
import sys

from fastmix._cli import run


def main() -> None:
    # Ctrl-C ends the process at once, without a traceback. A KeyboardInterrupt would wait for
    # LLVM or scikit-learn to return, and is swallowed if it lands in one of LLVM's callbacks.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(run(sys.argv[1:]))


if __name__ == "__main__":
    main()
