"""Runs the muster program, as the master's ``muster`` section says."""

import json
import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


class MusterError(Exception):
    """muster could not be run, or gave no answer."""


@dataclass(frozen=True)
class Muster:
    """The keys of the ``muster`` section."""

    program: str = "muster"
    #: The directory of the reclass model.
    model: str | None = None
    #: Seconds in which a node must resolve. A run has no limit but its plan's.
    timeout: float = 30
    #: Further variables for the program, such as NATS_URL.
    env: Mapping[str, object] = field(default_factory=dict)

    @classmethod
    def configured(cls, opts: Mapping[str, Any]) -> "Muster":
        """Read the master's options."""
        try:
            return cls(**(opts.get("muster") or {}))
        except TypeError as error:
            raise MusterError(f"the master's muster section: {error}") from None

    def model_directory(self) -> str:
        """Return the model's directory, for those who cannot do without."""
        if not self.model:
            raise MusterError("the master's muster section names no model")
        return self.model

    def node(self, minion_id: str) -> dict[str, Any]:
        """Resolve a node, as ``reclass --nodeinfo`` does."""
        node, _ = self.call(
            "reclass",
            f"--inventory-base-uri={self.model_directory()}",
            "--output=json",
            f"--nodeinfo={minion_id}",
            timeout=self.timeout,
        )
        return node

    def call(
        self, *args: str, timeout: float | None = None
    ) -> tuple[dict[str, Any], int]:
        """Return the JSON that the program prints, and its exit code."""
        try:
            ended = subprocess.run(
                [self.program, *args],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=os.environ | {key: str(value) for key, value in self.env.items()},
                timeout=timeout,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise MusterError(f"cannot run muster: {error}") from None
        try:
            return json.loads(ended.stdout), ended.returncode
        except ValueError:
            said = ended.stderr.decode(errors="replace").strip()
            raise MusterError(
                f"muster {args[0]} ended with code {ended.returncode}: {said[-2000:]}"
            ) from None
