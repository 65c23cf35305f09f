"""What a thread saves: the graph's channels, the reducers that merge writes, and the turn."""
