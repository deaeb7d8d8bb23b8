"""An action plugin that lists hosts and renders their variables, for muster.

It reads question.json and writes answer.json, both beside its playbook.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError  # type: ignore[import-not-found]
from ansible.inventory.manager import InventoryManager  # type: ignore[import-not-found]
from ansible.plugins.action import ActionBase  # type: ignore[import-not-found]

HERE = Path(__file__).parent.parent


class QuestionError(Exception):
    """The pattern matches nothing, or a variable cannot be rendered. See QueryError in hosts.go."""


def plain(value: object) -> object:
    """Converts what JSON has no form for, such as a date or a vaulted text."""
    return dict(value) if isinstance(value, Mapping) else str(value)


class ActionModule(ActionBase):  # type: ignore[misc]
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: Any = None) -> dict[str, bool]:
        question = json.loads((HERE / "question.json").read_text())
        # The group_vars and host_vars beside the site's playbooks count too.
        self._loader.set_basedir(question["dir"])
        answer: dict[str, object]
        try:
            names = self.match(question["pattern"], task_vars["groups"])
            answer = {
                "hosts": [
                    self.describe(name, question["variables"], task_vars["hostvars"])
                    for name in names
                ]
            }
        except QuestionError as error:
            answer = dict(zip(("error", "cause"), error.args, strict=False))
        (HERE / "answer.json").write_text(json.dumps(answer, default=plain))
        return {"changed": False}

    def match(self, pattern: str, groups: dict[str, list[str]]) -> list[str]:
        inventory = InventoryManager(self._loader, parse=False)
        for group, hosts in groups.items():
            inventory.add_group(group)
            for host in hosts:
                inventory.add_host(host, group=group)
        known = set(groups["all"])  # which leaves out the implicit localhost
        try:
            return [
                host.name for host in inventory.get_hosts(pattern) if host.name in known
            ]
        except AnsibleError as error:
            raise QuestionError(str(error).replace(", ignoring", "")) from error

    def describe(
        self, host: str, names: list[str] | None, hostvars: Any
    ) -> dict[str, object]:
        if names is None:
            return {"name": host}
        # hostvars[host] would not do: before Ansible 2.19, it leaves a template that it cannot render as text.
        raw = hostvars.raw_get(host)
        templar = self._templar.copy_with_new_env(
            available_variables={**raw, "hostvars": hostvars}
        )
        rendered = {}
        for name in filter(raw.__contains__, names):
            try:
                rendered[name] = templar.template(raw[name])
            except AnsibleError as error:
                cause = str(error).rpartition("}: ")[
                    2
                ]  # older versions quote each template on the way to the cause
                raise QuestionError(
                    f"{name} of {host} cannot be rendered", cause[:300]
                ) from error
        return {"name": host, "vars": rendered, "groups": raw["group_names"]}
