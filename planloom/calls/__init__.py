"""Calling the user's tools: what each one takes and gives, and one call from arguments to JSON."""
