"""Roles that observe, think, act and publish, alone or in a shared environment."""

from planloom.roles.action import Action
from planloom.roles.environment import create_environment
from planloom.roles.message import Message
from planloom.roles.role import Role

__all__ = ["Action", "Message", "Role", "create_environment"]
