"""The entry point of `python -m clicktide`."""

from clicktide.cli import main

if __name__ == "__main__":
    main()
