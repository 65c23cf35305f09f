"""Plans written as Python: compiling one to tasks, and running the parts of it that call no tool."""
