"""What a node works with: the agent's checked settings, and the state of the run that it is in."""
