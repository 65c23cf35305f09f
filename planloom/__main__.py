"""`python -m planloom` is the `planloom` command."""

from planloom.cli import main

if __name__ == "__main__":
    main()
