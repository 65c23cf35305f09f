"""Roles that observe, think, act and publish, alone or in a shared environment.

Each module builds only on those before it: `message`, `context`, `action`, `definition`, `turn`, `entry`,
`state`, `rounds`, `role`, `environment`.
"""

from planloom.roles.action import Action
from planloom.roles.environment import create_environment
from planloom.roles.message import Message
from planloom.roles.role import Role

__all__ = ["Action", "Message", "Role", "create_environment"]
