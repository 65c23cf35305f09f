"""The graph: `agent` builds it, `routing` holds its edges' rules, `entry` takes its input."""
