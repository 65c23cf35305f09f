"""Where the first release had `Plan`. A checkpoint that was given one finds its class by this path."""

from planloom.plans.plan import Plan

__all__ = ["Plan"]
