from langchain_core.messages import AIMessage, ToolMessage


def together(*calls):
    """One reply that makes all of these calls in parallel."""
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": None} for name, args in calls])


def create(subject, **args):
    return "TaskCreate", {"subject": subject, **args}


def update(task_id, **args):
    return "TaskUpdate", {"task_id": task_id, **args}


def get(task_id):
    return "TaskGet", {"task_id": task_id}


LIST = ("TaskList", {})


def replies(messages):
    return [message for message in messages if isinstance(message, ToolMessage)]
