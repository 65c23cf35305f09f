"""The kinds of task: a module for each, behind the interface in `base.py`. `kind_of(task)` names a task's kind."""

from planloom.kinds.ask import Ask
from planloom.kinds.base import Kind
from planloom.kinds.block import Block
from planloom.kinds.code import Code
from planloom.kinds.for_each import ForEach
from planloom.kinds.model_step import ModelStep
from planloom.kinds.owner import Owner
from planloom.kinds.subtasks import Subtasks
from planloom.kinds.tool import ToolTask

KINDS: dict[str, Kind] = {
    "ask": Ask(),
    "block": Block(),
    "code": Code(),
    "for_each": ForEach(),
    "model_step": ModelStep(),
    "owner": Owner(),
    "subtasks": Subtasks(),
    "tool": ToolTask(),
}
