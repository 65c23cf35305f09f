"""The `planloom` command. `app.py` declares the commands, and loads their working parts only when one runs."""

from planloom.cli.app import main

__all__ = ["main"]
