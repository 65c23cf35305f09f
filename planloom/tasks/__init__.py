"""What one task is: its fields, its references and its edges, as plain JSON with no I/O."""
