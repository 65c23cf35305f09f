"""What running code stands on: one way to wait in sync and async code, slots, budgets and masking."""
