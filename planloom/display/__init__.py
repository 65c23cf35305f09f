"""Ways to see a plan or a run: terminal, Mermaid, SVG and HTML. None of them imports LangChain."""
