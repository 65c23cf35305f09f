"""Runs a batch of tasks: each starts the moment its inputs exist, and is saved on its own."""
