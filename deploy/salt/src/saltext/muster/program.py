"""Runs the muster program with the settings in the Salt master's configuration."""

import json
import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


class MusterError(Exception):
    """muster is misconfigured, could not be run, or did not print JSON."""


@dataclass(frozen=True)
class Muster:
    """The settings in the ``muster`` section of the master's configuration."""

    program: str = "muster"
    #: The directory of the reclass model.
    model: str | None = None
    #: The timeout for resolving a node, in seconds. It does not apply to runs.
    timeout: float = 30
    #: Extra environment variables for the program, such as NATS_URL.
    env: Mapping[str, object] = field(default_factory=dict)

    @classmethod
    def configured(cls, opts: Mapping[str, Any]) -> "Muster":
        """Read the settings from the master's options."""
        try:
            return cls(**(opts.get("muster") or {}))
        except TypeError as error:
            raise MusterError(
                f"invalid muster section in the master's configuration: {error}"
            ) from None

    def model_directory(self) -> str:
        """Return the model's directory, or raise MusterError if it is not set."""
        if not self.model:
            raise MusterError("set muster.model in the master's configuration")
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
        """Run muster, and return its JSON output and its exit code."""
        try:
            process = subprocess.run(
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
            return json.loads(process.stdout), process.returncode
        except ValueError:
            stderr = process.stderr.decode(errors="replace").strip()
            raise MusterError(
                f"muster {args[0]} ended with code {process.returncode}: "
                f"{stderr[-2000:]}"
            ) from None
