"""The built-in tools. Each is an ordinary LangChain tool, and works in any agent."""

from planloom.tools.arithmetic import calculator
from planloom.tools.files import file_tools
from planloom.tools.python import python_tool
from planloom.tools.tables import query_table, table_tool

__all__ = ["calculator", "file_tools", "python_tool", "query_table", "table_tool"]
