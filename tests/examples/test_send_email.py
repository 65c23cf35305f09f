"""The example sends real SMTP to a server on loopback."""

import email
import email.policy
import runpy
import socket
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller

main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "send_email.py"))["main"]


class Mailbox:
    def __init__(self):
        self.mail = []
        self.reply = "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.mail.append((envelope.rcpt_tos, message["Subject"], message.get_content().strip()))
        return self.reply


@pytest.fixture
def box(monkeypatch):
    monkeypatch.delenv("SMTP_USER", raising=False)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    mailbox = Mailbox()
    mailbox.server = ["--host", "127.0.0.1", "--port", str(port)]
    controller = Controller(
        mailbox, hostname="127.0.0.1", port=port, server_hostname="localhost", ready_timeout=30
    )
    controller.start()
    yield mailbox
    controller.stop()


@pytest.mark.parametrize(
    ("request_", "mail"),
    [
        ("Email Ada about lunch saying Noon, at ${t1}.", (["ada@example.com"], "lunch", "Noon, at ${t1}.")),
        ("给小明发邮件，说中午见。", (["xiaoming@example.com"], "A note", "中午见。")),
    ],
)
def test_the_mail_arrives(box, capsys, request_, mail):
    assert main([request_, "--yes", *box.server]) == 0
    assert box.mail == [mail]
    assert mail[0][0] in capsys.readouterr().out


@pytest.mark.parametrize(
    ("last", "code", "mail"), [("y", 0, [(["bo@example.com"], "A note", "Hi")]), ("", 1, [])]
)
def test_it_asks_for_what_is_missing_and_before_it_sends(box, monkeypatch, last, code, mail):
    typed = iter(["Bo", '"Hi"', last])
    monkeypatch.setattr("builtins.input", lambda _: next(typed))
    assert (main(["Send an email", *box.server]), box.mail) == (code, mail)


@pytest.mark.parametrize(
    ("request_", "cause"),
    [("Email Zed saying hi", "no contact 'Zed'"), ("Don't email Ada saying hi", "no template fits")],
)
def test_nothing_is_sent_by_mistake(box, capsys, request_, cause):
    assert (main([request_, "--yes", *box.server]), box.mail) == (1, [])
    assert cause in capsys.readouterr().out


def test_a_mail_that_the_server_refuses_is_not_called_sent(box, capsys):
    box.reply = "552 Mailbox full"
    assert main(["Email Ada saying hi", "--yes", *box.server]) == 1
    out = capsys.readouterr().out
    assert "Mailbox full" in out
    assert "was sent" not in out
