"""Whole plans: reading one in any form, checking it, and revising it. Nothing here does I/O."""
