"""One case: a thread that goes through random turns, answers, crashes, edits and changes of options."""

import asyncio
import contextlib
import json

from langgraph.types import Command

from planloom import PlanError, TaskContext, aredo, redo
from planloom.errors import InputError
from tests.properties.oracle import RECEIPT
from tests.properties.world import GUARDED, World
from tests.support.harness import THREAD, call, given

_MAX_VISITS = 100


class Case:
    def __init__(self, seed):
        self.world = World(seed)
        self.rng, self.oracle = self.world.rng, self.world.oracle
        self._is_async = self.rng.random() < 0.5
        self._verdicts = {n: self.rng.choice(["approve"] * 3 + ["edit", "reject", "why"]) for n in GUARDED}
        self._agent = self.world.agent()
        self._out = None

    def run(self):
        """Gives the promises that were broken."""
        for number in range(self.rng.choice([1, 1, 1, 1, 2, 2, 2, 3])):
            self._turn(may_redo=number > 0 and "__interrupt__" not in self._out)
            if self.oracle.broken:
                break
        return self.oracle.broken

    def _turn(self, *, may_redo):
        rng, before = self.rng, self._out
        self.oracle.new_turn()
        self.oracle.seen["turn"] += 1
        if may_redo and rng.random() < 0.5 and self._redo():
            pass
        elif rng.random() < 0.5:
            self._send({"messages": "Go"})
        else:
            self._send({"tasks_context": self.world.writer.first()})
        if before and any(action["name"] == "unknown_outcome" for action in _actions(before)):
            errors = [task["error"] or "" for task in self._out["tasks_context"]["tasks"]]
            # An outage may have kept the message from being saved, and then the question still waits.
            still_waits = self._out.get("__interrupt__") == before["__interrupt__"]
            is_kept = still_waits or "unknown" in " ".join(errors)
            self.oracle.expect(is_kept, "a new message erased an unknown outcome")
        for _ in range(_MAX_VISITS):
            if "__interrupt__" not in self._out:
                return self._check_record()
            if rng.random() < 0.1:
                return None  # The next message finds the thread paused.
            self._answer()
        return self.oracle.expect(False, "the turn never ended")

    def _redo(self):
        tasks = self._out["tasks_context"]["tasks"]
        last = max((task["turn"] for task in tasks), default=0)
        live = [task["id"] for task in tasks if task["turn"] == last and task["status"] != "deleted"]
        name = self.rng.choice(live or ["nothing"])
        planned = [task for task in tasks if not task["id"].startswith("late")]  # An edit adds those.
        if planned and planned[-1]["status"] == "deleted" and not planned[-1]["error"]:
            self.world.writer.end_was_dropped()
        try:
            if self._is_async:
                self._out = asyncio.run(aredo(self._agent, THREAD, name))
            else:
                self._out = redo(self._agent, THREAD, name)
        except InputError:  # There is no such task, or it waits for one that failed.
            return False
        self.oracle.seen["redo"] += 1
        created = {other for other in live if other.startswith(f"{name}-")}
        still = [
            t for t in self._out["tasks_context"]["tasks"] if t["id"] in created and t["status"] != "deleted"
        ]
        self.oracle.expect(not still, f"redo kept what {name} had created")
        return True

    def _answer(self):
        rng, [pause] = self.rng, self._out["__interrupt__"]
        if rng.random() < 0.1:
            self._send_a_faulty_plan(pause)
        if rng.random() < 0.25:
            self.oracle.seen["changed options"] += 1
            self._agent = self.world.agent()
        answer = Command(resume={pause.id: {"decisions": list(map(self._decide, _actions(self._out)))}})
        self._send(answer)
        was_lost = any(found.id == pause.id for found in self._out.get("__interrupt__", ()))
        if rng.random() < 0.1 and not was_lost:
            self._send_again(answer)

    def _send_a_faulty_plan(self, pause):
        self.oracle.seen["faulty plan"] += 1
        try:
            self._invoke(given(call("t", "no such tool")))
        except PlanError:
            waiting = self._agent.get_state(THREAD).interrupts
            self.oracle.expect(
                [found.value for found in waiting] == [pause.value], "a faulty plan ended a pause"
            )
        else:
            self.oracle.expect(False, "a faulty plan was accepted")

    def _send_again(self, answer):
        self.oracle.seen["repeated answer"] += 1
        starts = len(self.oracle.calls_by_receipt)
        with contextlib.suppress(InputError):  # The caller may be told that it was answered already.
            self._out = self._invoke(answer)
        self.oracle.expect(len(self.oracle.calls_by_receipt) == starts, "one answer acted twice")

    def _decide(self, action):
        """A person who is asked about the same call again, as after a crash, decides the same."""
        oracle, rng = self.oracle, self.rng
        oracle.seen[f"asked about {action['name']}"] += 1
        if action["name"] == "approve_plan":
            return self._decide_on_a_plan(action["args"].get("program"))
        if action["name"] == "unknown_outcome":
            found = {
                "type": "edit",
                "edited_action": {"name": "unknown_outcome", "args": {"result": "found"}},
            }
            if (decision := rng.choice([True, False, found])) is True:
                oracle.allowed_a_restart(("charge", action["args"]["args"]["card"]))
            return decision
        amount = int(action["args"]["amount"])
        oracle.asked(("pay", amount))
        if (verdict := self._verdicts[amount]) == "approve":
            oracle.approved(("pay", amount))
            return True
        oracle.forbade(("pay", amount))
        if verdict == "edit":
            oracle.asked(("pay", amount + 100))
            return {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": amount + 100}}}
        return {"type": "reject", "message": "too much" if verdict == "why" else ""}

    def _decide_on_a_plan(self, program):
        choices = ["approve"] * 6 + ["reject", "why", "why"] + ["edit"] * (2 if program else 0)
        verdict, writer = self.rng.choice(choices), self.world.writer
        self.oracle.seen[f"plan: {verdict}"] += 1
        self.oracle.decided_on_the_plan(is_rejected=verdict in ("reject", "why"))
        writer.shown(program, is_turned_down=verdict != "approve")
        if verdict == "edit":
            edited = {"name": "approve_plan", "args": {"program": writer.program()}}
            return {"type": "edit", "edited_action": edited}
        return {"type": "reject", "message": "not that"} if verdict == "why" else verdict == "approve"

    def _send(self, request):
        """Send a request, and resume after each crash."""
        power, rng = self.world.power, self.rng
        while True:
            if rng.random() < 0.3:
                power.fail_after(rng.randint(0, 30), is_kill=rng.random() < 0.7)
            try:
                self._out = self._invoke(request)
            except Exception:
                if not power.is_down:
                    raise
            else:
                was_down = power.is_down
                power.restore()
                return self._check_it_was_saved() if was_down else None
            self.oracle.seen["kill" if power.is_kill else "outage"] += 1
            self.oracle.crashed(self.world.options["max_concurrency"])
            power.restore()
            request = None
            if rng.random() < 0.25:
                self._agent = self.world.agent()
            if rng.random() < 0.4:
                self._edit_the_state()

    def _edit_the_state(self):
        """Change the inputs of a half-done batch, or put some of its tasks behind a new one."""
        saved, rng = self._agent.get_state(THREAD), self.rng
        if saved.next != ("executor",):
            return
        self.oracle.seen["state edit"] += 1
        name = f"late{self.oracle.seen['state edit']}"
        waiting = [task for task in saved.values["tasks_context"]["tasks"] if task["status"] == "pending"]
        put_off = [
            {"id": task["id"], "blocked_by": [*task["blocked_by"], name]}
            for task in waiting
            if rng.random() < 0.5
        ]
        update = {"tasks_context": {"tasks": [call(name, "look", value=0), *put_off]}}
        self._agent.update_state(THREAD, rng.choice([update, {"inputs": {"note": name}}]))

    def _check_it_was_saved(self):
        """A write failed and nothing was raised, which is right only if the run was whole in the database by then."""
        saved, out = self._agent.get_state(THREAD), self._out
        same = (saved.values["status"], len(saved.interrupts)) == (
            out["status"],
            len(out.get("__interrupt__", ())),
        )
        self.oracle.expect(same and (saved.interrupts or not saved.next), "a failed save raised no error")

    def _invoke(self, request):
        if self._is_async:
            return asyncio.run(self._agent.ainvoke(request, THREAD))
        return self._agent.invoke(request, THREAD)

    def _check_record(self):
        out, expect = self._out, self.oracle.expect
        state = out["tasks_context"]
        by_id = {task["id"]: task for task in state["tasks"]}
        saved = self._agent.get_state(THREAD).values
        own = [task for task in state["tasks"] if task["turn"] == saved["turn"]["number"]]
        self.oracle.seen["revision"] += out["revisions"]
        self.oracle.seen[out["status"]] += 1
        expect(out["revisions"] <= 3, "the limit on revisions was passed")
        expect(
            (out["status"] == "completed") == (out["stop_reason"] is None),
            "the status and its reason disagree",
        )
        expect(not {"pending", "in_progress"} & {t["status"] for t in state["tasks"]}, "a task was left open")
        expect(json.loads(json.dumps(state)) == saved["tasks_context"], "the output is not what was saved")
        viewed = TaskContext.model_validate(state).tasks
        expect(
            [set(t.blocks) for t in viewed] == [set(t["blocks"]) for t in state["tasks"]], "edges disagree"
        )
        retried = {task["retry_of"] for task in own}
        for task in own:
            if task["status"] == "failed" and task["id"] not in retried:
                expect(out["status"] != "completed", f"{task['id']} failed, and the run is completed")
            if task["status"] == "completed":
                self._check_result(task, by_id)
            if out["stop_reason"] == "no_progress" and task["status"] == "failed" and task["tool"] == "flaky":
                listed = [other for other in self.world.last_revision if other.get("id") == task["id"]]
                expect(
                    task["attempts"] > 1 or [other.get("args") for other in listed] != [task["args"]],
                    f"no_progress, though {task['id']} was listed and had failed only once",
                )
        twins = [t["result"] for t in own if t["id"] in ("twin", "twin2") and t["status"] == "completed"]
        expect(out["revisions"] or len(set(twins)) == len(twins), "two equal calls in one plan became one")

    def _check_result(self, task, by_id):
        """A result is that of a call which really ran, with the arguments that the record gives."""
        args = task["edited_args"] or task["args"] or {}
        if task["tool"] == "look" and not task["line"] and str(args["value"]).startswith("${"):
            source = by_id[args["value"][2:-1]]
            # It went on without its source, as the plan allowed, and a revision then tried that again.
            had_none = task["result"] is None and source["on_error"] == "continue" and source["attempts"] > 1
            if source["status"] == "completed" and not had_none:
                self.oracle.expect(task["result"] == source["result"], f"{task['id']} used another result")
        elif task["tool"] == "pay" and args and not task["line"]:
            wanted = [n for n in task["for_each"] or [args["amount"]] if n != "no number"]
            paid = [self.oracle.calls_by_receipt[found][1] for found in RECEIPT.findall(repr(task["result"]))]
            self.oracle.expect(
                [n % 100 for n in paid] == [int(n) % 100 for n in wanted],
                f"{task['id']} has another call's result",
            )


def _actions(out):
    return [action for pause in out.get("__interrupt__", ()) for action in pause.value["action_requests"]]
