"""The promises, checked against what the tools and the person saw. It knows nothing of how Planloom keeps them."""

import re
import threading
from collections import Counter
from dataclasses import dataclass

TWIN = 9
"""A plan may pay this amount twice. It names every other call once at most."""
RECEIPT = re.compile(r"receipt-\d+")


@dataclass
class Start:
    call: tuple
    receipt: str
    is_lost: bool = False
    """Whether a crash came before its result was saved."""


class Oracle:
    def __init__(self):
        self.broken = []
        """Broken promises. They are collected, since what a tool raises only fails its task."""
        self.seen = Counter()
        self.calls_by_receipt = {}
        self._saved = set()
        self._lock = threading.Lock()
        self.new_turn()

    def new_turn(self):
        self._starts = []
        self._approved, self._forbidden = set(), set()
        self._restarts = Counter()
        self._plan_is_rejected = False
        self._unreviewed, self._faulted = set(), set()

    def expect(self, holds, promise):
        if not holds:
            self.broken.append(promise)

    def started(self, call, *, is_guarded=False):
        """A tool with a side effect has begun. Gives its receipt."""
        with self._lock:
            receipt = f"receipt-{len(self.calls_by_receipt)}"
            self.calls_by_receipt[receipt] = call
            self.seen[call[0]] += 1
            self.expect(call not in self._forbidden, f"{call} ran after a person refused or edited it")
            self.expect(not self._plan_is_rejected, f"{call} ran after a person rejected the plan")
            self.expect(call in self._approved or not is_guarded, f"{call} ran without approval")
            if call[0] == "charge":
                before = sum(start.call == call for start in self._starts)
                self.expect(before <= self._restarts[call], f"{call} is at_most_once, and started again")
            else:
                self.expect(not self._is_done(call), f"{call} had finished, and ran again")
            self._starts.append(Start(call, receipt))
            return receipt

    def _is_done(self, call):
        done = sum(start.call == call and not start.is_lost for start in self._starts)
        return done >= (2 if call == ("pay", TWIN) else 1)

    def saved(self, text):
        self._saved.update(RECEIPT.findall(text))

    def crashed(self, max_concurrency):
        lost = [start for start in self._starts if not start.is_lost and start.receipt not in self._saved]
        lost = [start for start in lost if start.call[0] != "charge"]
        self.expect(len(lost) <= 3 * max_concurrency, f"one crash lost {len(lost)} calls")
        for start in lost:
            start.is_lost = True
        self._faulted.clear()  # The verdict may have been lost too.

    def asked(self, call):
        self.expect(not self._is_done(call), f"{call} had finished, and a person was asked about it again")

    def approved(self, call):
        self._approved.add(call)

    def forbade(self, call):
        self._forbidden.add(call)

    def decided_on_the_plan(self, *, is_rejected):
        self._plan_is_rejected = is_rejected

    def allowed_a_restart(self, call):
        self._restarts[call] += 1

    def drafted(self, draft):
        self._unreviewed.add(draft)

    def reviewed(self, *, is_faulted):
        if is_faulted:
            self._faulted |= self._unreviewed
        self._unreviewed.clear()

    def revised(self):
        """A revision has seen the verdict, and may decide to use the result after all."""
        self._plan_is_rejected = False
        self._faulted.clear()

    def published(self, draft):
        self.expect(draft not in self._faulted, f"{draft} was faulted by a review, and its dependent ran")
