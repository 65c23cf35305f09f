"""What a program may use up. The size of a value and the number of tasks are held by `Limits`."""

MAX_SOURCE = 100_000
"""Characters."""
MAX_NESTING = 100
"""Levels of the syntax tree."""
MAX_BLOCKS = 10
"""Levels of loops and `try` around calls."""
MAX_ROUNDS = 1_000
"""Rounds of one `while` that calls tools."""
MAX_SLEEP = 600
"""Seconds of one `sleep`."""
MAX_SECONDS = 5
"""Seconds of one computation. On Linux they are processor time."""
MAX_COMPILE_SECONDS = 10
"""Seconds of processor time to compile it."""
MAX_MEMORY = 500_000_000
"""Bytes of one computation."""
