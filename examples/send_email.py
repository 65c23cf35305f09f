"""Look up a contact and send them an email over SMTP. It needs no model.

To try it, start a mail server that prints what it gets (`pip install aiosmtpd`):

    python -m aiosmtpd -n -l 127.0.0.1:8025
    python examples/send_email.py "Email Ada saying Lunch is at noon." --host 127.0.0.1 --port 8025

For a server that needs a login, set SMTP_USER and SMTP_PASSWORD; they are sent only after STARTTLS.
The contacts are made up.
"""

import argparse
import os
import smtplib
import ssl
import sys
from email.message import EmailMessage

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from planloom import create_plan_agent
from planloom.planners.templates import Template, TemplatePlanner

CONTACTS = {"ada": "ada@example.com", "bo": "bo@example.com", "小明": "xiaoming@example.com"}

EMAIL = Template(
    "email",
    patterns=[
        "(email|send an email to) {name} [about {subject}] [saying {body}]",
        "send an email",
        "给{name}发[一][封]邮件[[，]说[：]{body}]",
    ],
    examples=["Email Ada about lunch saying See you at noon.", "给小明发邮件，说中午见。"],
    slots={
        "name": {"ask": {"en": "Who is it for?", "zh": "发给谁？"}},
        "subject": {"default": "A note"},
        "body": {"type": "prose", "ask": {"en": "What should it say?", "zh": "邮件内容是什么？"}},
    },
    tasks=[
        {"id": "address", "tool": "find_contact", "args": {"name": "${inputs.name}"}},
        {
            "id": "send",
            "tool": "send_email",
            "args": {"to": "${address}", "subject": "${inputs.subject}", "body": "${inputs.body}"},
        },
    ],
    answer={"en": "The email to ${address} was sent.", "zh": "已向 ${address} 发送邮件。"},
)


def find_contact(name: str) -> str:
    """A contact's email address."""
    if name.lower() not in CONTACTS:
        raise LookupError(f"There is no contact {name!r}. The contacts are {', '.join(CONTACTS)}.")
    return CONTACTS[name.lower()]


def build_agent(host: str, port: int, sender: str, *, ask_first: bool = True):
    def send_email(to: str, subject: str, body: str) -> str:
        """Send a plain-text email."""
        message = EmailMessage()
        message["From"], message["To"], message["Subject"] = sender, to, subject
        message.set_content(body, cte="quoted-printable")
        with smtplib.SMTP(host, port, local_hostname="localhost", timeout=30) as server:
            if user := os.environ.get("SMTP_USER"):
                server.starttls(context=ssl.create_default_context())
                server.login(user, os.environ.get("SMTP_PASSWORD", ""))
            server.send_message(message)
        return f"sent to {to}"

    return create_plan_agent(
        None,
        [find_contact, send_email],
        planner=TemplatePlanner(EMAIL),
        interrupt_on={"send_email": ask_first},
        checkpointer=InMemorySaver(),
    )


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Look up a made-up contact and send them an email.")
    parser.add_argument("request")
    parser.add_argument("--host", required=True, help="the SMTP server")
    parser.add_argument("--port", type=int, default=587)
    parser.add_argument("--sender", default="planloom@example.com")
    parser.add_argument("--yes", action="store_true", help="send without asking")
    options = parser.parse_args(argv)

    agent = build_agent(options.host, options.port, options.sender, ask_first=not options.yes)
    thread = {"configurable": {"thread_id": "email"}}
    out = agent.invoke({"messages": options.request}, thread)
    try:
        while out["status"] in ("needs_input", "running"):
            if out["status"] == "needs_input":
                out = agent.invoke(
                    {"messages": input(f"{out['messages'][-1].text} ").strip() or "cancel"}, thread
                )
                continue
            [call] = out["__interrupt__"][0].value["action_requests"]
            agreed = input(f"Send {call['args']}? [y/N] ").strip().lower() in ("y", "yes")
            decision = {"type": "approve" if agreed else "reject"}
            out = agent.invoke(Command(resume={"decisions": [decision]}), thread)
    except EOFError:
        print("\nThere was no answer, so nothing was sent.")
        return 1
    print(out["messages"][-1].text)
    return 0 if out["status"] == "completed" else 1


if __name__ == "__main__":
    sys.exit(main())
