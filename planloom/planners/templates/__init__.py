"""Plans written in advance, whose slots are filled from the request."""

from planloom.planners.templates.files import load_templates
from planloom.planners.templates.planner import TemplatePlanner
from planloom.planners.templates.template import Template

__all__ = ["Template", "TemplatePlanner", "load_templates"]
