"""The einfold command, which is a native program inside the package."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).parent / "bin" / "einfold", ["einfold", *sys.argv[1:]])


if __name__ == "__main__":
    main()
