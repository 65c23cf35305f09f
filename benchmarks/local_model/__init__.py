"""A dozen small jobs for a real model, under `create_agent` and both of Planloom's plan formats."""
