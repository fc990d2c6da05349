"""``python -m fairbayes``."""

import sys

from fairbayes._cli import main

if __name__ == "__main__":
    sys.exit(main())
