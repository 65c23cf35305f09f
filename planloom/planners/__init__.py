"""The ways to make a plan. To add one, subclass `Planner`."""
