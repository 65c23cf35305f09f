"""What every node stands on: one way to wait in sync and async code, slots, budgets, and the session."""
