"""Every reliance on what LangGraph and LangChain do not promise, and nothing else.

`tests/adapter/` has a contract test for each, so that an upgrade which changes one fails by name.
"""
