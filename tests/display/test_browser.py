"""The report in headless Chromium. It runs no script, so a page around it looks in through a frame."""

import html
import json
import os
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from planloom.display.report import render_report
from tests.display.runs import HOSTILE, call, play, revised

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")

MARKUP = '</pre></title></style></svg>"><img src="/leak"><script>window.ran = 1</script>' + HOSTILE
PROBE = """<!doctype html><meta charset="utf-8"><pre id="out"></pre>
<script>
const seen = {};
function look(frame) {
  const page = frame.contentDocument, root = page.documentElement;
  const all = selector => [...page.querySelectorAll(selector)];
  const facts = {
    height: root.scrollHeight,
    boxes: all("#plan .box").length,
    tasks: all(".task").length,
    deadLinks: all("a").map(a => a.getAttribute("href")).filter(to => !page.getElementById(to.slice(1))),
    foreign: all("script, img, iframe, [onerror]").length,
  };
  const link = page.querySelector("#plan a:has(.failed)") || page.querySelector("#plan a");
  const target = page.getElementById(link.getAttribute("href").slice(1));
  facts.shownBefore = target.checkVisibility();
  link.dispatchEvent(new MouseEvent("click", {bubbles: true}));
  facts.shownAfter = target.checkVisibility();
  facts.target = target.textContent;
  all("details").slice(0, 50).forEach(details => details.open = true);
  facts.overflows = root.scrollWidth > root.clientWidth;
  facts.text = page.body.textContent.slice(0, 50000);
  page.body.append(Object.assign(page.createElement("script"), {textContent: "window.ran = 1"}));
  facts.ran = Boolean(frame.contentWindow.ran);
  seen[frame.name] = facts;
  out.textContent = JSON.stringify(seen);
}
</script>
"""


def hostile_run():
    parts = [call("<b>", MARKUP, subject=MARKUP), {"id": "f", "tool": "fail", "args": {"message": MARKUP}}]
    _, run = play([call('"><i>', {MARKUP: "x" * 5000}, description=MARKUP), {"id": "s", "subtasks": parts}])
    revision = {"number": 1, "reason": MARKUP, "error": MARKUP, "added": [MARKUP]}
    texts = dict.fromkeys(("thread", "goal", "answer", "stop_reason"), MARKUP)
    return run | texts | {"revisions": [revision], "inputs": {MARKUP: 1}, "waiting_for": [{"value": MARKUP}]}


def large_run():
    """Written out rather than run, to keep the test quick."""
    ended = {"status": "completed", "result": "页" * 20_000, "attempts": 1}
    tasks = [
        call(f"t{n}", n, **ended, started_at=1e9 + n // 32, finished_at=1e9 + n // 32 + 1)
        for n in range(1000)
    ]
    tasks[777] |= {"status": "failed", "error": "the one failure"}
    return {"thread": "large", "turn": 1, "status": "partial", "tasks": tasks}


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """What the probe saw in each report, and under `requests` every path that the browser asked for."""
    small = render_report(revised()[1])
    reports = {"small": small, "phone": small}
    reports |= {"hostile": render_report(hostile_run()), "large": render_report(large_run())}
    frames = (
        f'<iframe name="{name}" src="/{name}" width="{390 if name == "phone" else 1200}" height="800" '
        'onload="this.onload = null; look(this)"></iframe>'
        for name in reports
    )
    pages, requests = reports | {"": PROBE + "".join(frames)}, set()

    class Pages(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.add(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(pages.get(self.path[1:], "").encode())

        def log_message(self, *args):
            pass

    quiet = ("gpu", "quic", "background-networking", "component-update", "sync", "dev-shm-usage")
    command = [CHROMIUM, "--headless", "--no-first-run", "--no-proxy-server", "--dump-dom"]
    command += [
        *(f"--disable-{name}" for name in quiet),
        f"--user-data-dir={tmp_path_factory.mktemp('chromium')}",
    ]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")  # Chromium does not start as root without it.
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            address = f"http://127.0.0.1:{server.server_port}/"
            done = subprocess.run([*command, address], capture_output=True, encoding="utf-8", timeout=120)
        finally:
            server.shutdown()
    found = re.search(r'<pre id="out">(.+?)</pre>', done.stdout, re.DOTALL)
    assert found, done.stderr
    return json.loads(html.unescape(found[1])) | {"requests": requests}


@pytest.mark.parametrize("name", ["small", "phone", "hostile", "large"])
def test_a_report_fits_its_window_and_its_links_work(browser, name):
    page = browser[name]
    assert not page["overflows"]
    assert page["deadLinks"] == []
    assert page["shownAfter"]


def test_no_report_fetches_anything(browser):
    assert browser["requests"] - {"/favicon.ico"} == {"/", "/small", "/phone", "/hostile", "/large"}


def test_hostile_text_stays_text_and_no_script_can_run(browser):
    page = browser["hostile"]
    assert page["foreign"] == 0
    assert not page["ran"]
    assert page["text"].count('<img src="/leak">') >= 8
    assert not re.search("[\x1b\u202e]", page["text"])


def test_a_box_opens_its_task(browser):
    page = browser["small"]
    assert (page["boxes"], page["tasks"], page["shownBefore"]) == (7, 9, False)
    assert '["Oslo", "上海"]' in page["target"]


def test_a_thousand_tasks_make_a_short_page_with_the_failure_one_click_away(browser):
    page = browser["large"]
    assert (page["boxes"], page["tasks"]) == (2, 1000)
    assert page["height"] < 2500
    assert "the one failure" in page["target"]
