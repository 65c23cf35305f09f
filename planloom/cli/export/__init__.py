"""Turns the last turn of a finished run into a plan that needs no planning call."""
