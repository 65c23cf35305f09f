"""Ways to see a plan or a run: terminal, Mermaid, SVG and HTML. None of them imports LangChain."""

from planloom.display.mermaid import to_mermaid
from planloom.display.report import render_report
from planloom.display.svg import to_svg
from planloom.display.terminal import Progress, print_plan, print_run

__all__ = ["Progress", "print_plan", "print_run", "render_report", "to_mermaid", "to_svg"]
