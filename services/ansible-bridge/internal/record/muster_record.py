"""A callback plugin that writes each host's result and text into muster's record of this process.

The file `hosts` lists the hosts. For the host on line N, counted from 0, the result is N.json and the text is N.log.
The file `task` names the latest task, and `complete` says that the results are final.
The file `temp` names Ansible's temporary directory.
"""

from __future__ import annotations

import inspect
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ansible import constants, context  # type: ignore[import-not-found]
from ansible.errors import AnsibleError  # type: ignore[import-not-found]
from ansible.plugins.callback import CallbackBase  # type: ignore[import-not-found]

RECORD = Path(__file__).parent.parent
MAX_CHANGED_TASKS = 20


@dataclass
class Result:
    """See Result in result.go."""

    ok: int = 0
    changed: int = 0
    skipped: int = 0
    failures: int = 0
    unreachable: int = 0
    ran: bool = False
    cut_short: bool = False
    failed_task: str = ""
    failed_at: str = ""
    changed_tasks: list[str] = field(default_factory=list)


def replace(name: str, text: str) -> None:
    draft = RECORD / "draft"
    draft.write_text(text, encoding="utf-8")
    draft.replace(RECORD / name)


def written_name(task: Any) -> str:
    """Returns a task's name before it was rendered. Viewers read it, so it must hold no value from a host or a vault."""
    source = task.get_ds()
    name = source.get("name") if isinstance(source, dict) else None
    return str(name or task.action)[:200]


def parts(event: Any) -> tuple[str, Any, Any]:
    """Returns an event's host, task and data. Ansible has already removed the data of a task with no_log."""
    if hasattr(event, "result"):  # since Ansible 2.19
        return event.host.get_name(), event.task, event.result
    return event._host.get_name(), event._task, event._result


def is_asked_for(task: Any) -> bool:
    """Tells whether the plan's tags select a task.

    A misspelt tag selects none, although the tasks with the tag `always` run.
    """
    tags = set(context.CLIARGS["tags"])
    return not tags or not tags.isdisjoint(
        {"all", "tagged", "untagged", *map(str, task.tags)}
    )


def hosts_of(play: Any, variable: str) -> set[str]:
    return set(play.get_variable_manager().get_vars(play=play)[variable])


def strategy_locals() -> dict[str, Any]:
    """Returns the variables of the strategy that is running a meta task.

    No event says which hosts have reached such a task, or what its condition is for each.
    """
    found: dict[str, Any] = {}
    for caller in reversed(inspect.stack(context=0)):
        if caller.function in ("run", "_execute_meta"):
            found.update(caller.frame.f_locals)
    return found


def left_behind(task: Any, batch: set[str], later: set[str]) -> set[str]:
    """Returns the hosts whose play an end_play or an end_batch cuts short.

    Ansible asks only the first host that reaches the task, and then ends the play for all. That is
    right only for the hosts that would have ended the play themselves.
    """
    strategy = strategy_locals()
    first, is_met = strategy["target_host"], strategy["_evaluate_conditional"]
    arrived = {host.name for host, _ in strategy.get("host_tasks", [])}

    def would_end(name: str) -> bool:
        if name not in arrived and not (name in later and task.when):
            return False
        try:
            return bool(is_met(strategy["self"]._inventory.get_host(name)))
        except AnsibleError:  # as for a variable that the host has not set yet
            return False

    if not is_met(first):
        return set()
    return {name for name in (batch | later) - {first.name} if not would_end(name)}


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "muster_record"
    CALLBACK_NEEDS_ENABLED = False

    def __init__(self) -> None:
        super().__init__()
        (RECORD / "vars").unlink(missing_ok=True)  # Ansible has read it by now
        replace("temp", constants.DEFAULT_LOCAL_TMP)
        self.numbers = {
            host: n for n, host in enumerate((RECORD / "hosts").read_text().split())
        }
        self.results = {host: Result() for host in self.numbers}
        self.playbooks = 0
        # The hosts that have had a task which the plan's tags select.
        self.asked_for: set[str] = set()
        # The latest play that has begun, and those after it.
        self.plays: list[Any] = []
        # `serial` begins a play for one batch of hosts at a time. These are the hosts
        # of the play's latest batch, and those of all its batches so far.
        self.batch: set[str] = set()
        self.begun: set[str] = set()
        self.play: Any = None
        # The hosts whose play another host has ended, with a meta task.
        self.left_behind: set[str] = set()

    def v2_playbook_on_start(self, playbook: Any) -> None:
        self.playbooks += 1
        self.plays = playbook.get_plays()

    def v2_playbook_on_play_start(self, play: Any) -> None:
        while self.plays[0]._uuid != play._uuid:
            self.plays, self.begun = self.plays[1:], set()
        self.play, self.batch = play, hosts_of(play, "ansible_play_batch")
        self.begun |= self.batch

    def v2_playbook_on_task_start(
        self, task: Any, is_conditional: bool = False
    ) -> None:
        replace("task", written_name(task))
        meta = task.action.split(".")[-1] == "meta" and task.args.get("_raw_params")
        if meta in ("end_play", "end_batch"):
            active = hosts_of(self.play, "ansible_play_hosts")
            later = active - self.begun if meta == "end_play" else set()
            # If the question fails, as with a later Ansible, no host counts as finished.
            before, self.left_behind = self.left_behind, self.left_behind | active
            self.left_behind = before | left_behind(task, active & self.batch, later)

    def v2_playbook_on_handler_task_start(self, task: Any) -> None:
        self.v2_playbook_on_task_start(task)

    def v2_runner_on_ok(self, event: Any) -> None:
        _, task, data = parts(event)
        self.log(
            event,
            "changed" if data.get("changed") else "ok",
            with_data=task.action.split(".")[-1] == "debug",
        )
        self.note_change(event)

    def v2_runner_on_skipped(self, event: Any) -> None:
        self.log(event, "skipped", with_data=False)

    def v2_runner_on_failed(self, event: Any, ignore_errors: bool = False) -> None:
        self.log(
            event, "failed, ignored" if ignore_errors else "failed", with_data=True
        )
        self.note_change(event)
        if not ignore_errors:
            self.note_failure(event)

    def v2_runner_on_unreachable(self, event: Any) -> None:
        _, task, _ = parts(event)
        self.log(event, "unreachable", with_data=True)
        self.note_change(event)
        if not task.ignore_unreachable:
            self.note_failure(event)

    def v2_on_file_diff(self, event: Any) -> None:
        host, _, data = parts(event)
        for item in data.get("results") or [data]:
            if isinstance(item, dict) and item.get("diff") and item.get("changed"):
                self.append(host, self._get_diff(item["diff"]))

    def v2_playbook_on_stats(self, stats: Any) -> None:
        if self.playbooks == 1:  # muster's own, which only loads this plugin
            return
        unfinished = self.unfinished() | self.left_behind
        for host, result in self.results.items():
            counts = stats.summarize(host)
            result.ok, result.skipped = counts["ok"], counts["skipped"]
            result.failures, result.unreachable = (
                counts["failures"],
                counts["unreachable"],
            )
            result.ran = host in self.asked_for
            result.cut_short = host in unfinished
            self.save(host)
        replace("complete", "")

    def unfinished(self) -> set[str]:
        """Returns the hosts that failed, and those that the statistics show as healthy although their work was not done.

        A host's failure can end its play for the other hosts, as with any_errors_fatal. Ansible lists those in its retry
        file. A play or a batch in which every host has failed also ends the whole playbook.
        """
        hosts = {
            host for file in RECORD.glob("*.retry") for host in file.read_text().split()
        }
        if hosts:
            hosts |= hosts_of(self.plays[0], "ansible_play_hosts_all") - self.begun
            for play in self.plays[1:]:
                hosts |= hosts_of(play, "ansible_play_hosts_all")
        return hosts

    def note_change(self, event: Any) -> None:
        """Counts a task that changed the host, even if the task then failed. Ansible's statistics leave that out."""
        host, task, data = parts(event)
        result, name = self.results.get(host), written_name(task)
        if result and data.get("changed"):
            result.changed += 1
            if (
                name not in result.changed_tasks
                and len(result.changed_tasks) < MAX_CHANGED_TASKS
            ):
                result.changed_tasks.append(name)
            self.save(host)

    def note_failure(self, event: Any) -> None:
        host, task, _ = parts(event)
        if result := self.results.get(host):
            result.failed_task, result.failed_at = (
                written_name(task),
                task.get_path() or "",
            )
            self.save(host)

    def save(self, host: str) -> None:
        replace(f"{self.numbers[host]}.json", json.dumps(asdict(self.results[host])))

    def log(self, event: Any, status: str, with_data: bool) -> None:
        host, task, data = parts(event)
        if is_asked_for(task):
            # A task that runs once stands for the batch, but only one host has its event.
            once = task.run_once or task.action.split(".")[-1] in ("add_host", "pause")
            self.asked_for |= self.batch if once else {host}
        text = f"{status}: {written_name(task)}\n"
        if with_data:
            shown = {
                key: value
                for key, value in data.items()
                if key not in ("stdout_lines", "stderr_lines")
            }
            text += self._dump_results(shown, indent=2) + "\n"
        self.append(host, text)

    def append(self, host: str, text: str) -> None:
        log = RECORD / f"{self.numbers.get(host)}.log"
        if log.exists():  # muster creates it, unless the stage has no_log
            with log.open("a", encoding="utf-8", errors="replace") as file:
                file.write(text)
