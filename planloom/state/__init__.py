"""What a run knows, and the rules for changing it. Nothing here does I/O or calls a model."""
