"""Runs muster's plans from salt-run, an orchestration or a reactor."""

from typing import Any

from saltext.muster.program import Muster, MusterError

__opts__: dict[str, Any]
__context__: dict[str, Any]

BAD_INPUT = 2


def run(
    plan: str | None = None,
    run_id: str | None = None,
    limit: str | None = None,
    check: bool = False,
    allow_degraded: bool = False,
) -> dict[str, Any]:
    """Run a plan file and return the report. Without a file, run the model's plan.

    The verdict is the report's ``status``, and ``retcode`` is muster's exit code.
    If the run cannot start, the result has an ``error`` key instead of a report.

    CLI Example:

    .. code-block:: bash

        salt-run muster.run /srv/plans/site.yaml limit='kvm*' check=True
    """
    values = {"id": run_id, "limit": limit}
    switches = {"json": True, "check": check, "allow-degraded": allow_degraded}
    flags = [f"--{name}={value}" for name, value in values.items() if value is not None]
    flags += [f"--{name}" for name, on in switches.items() if on]
    try:
        muster = Muster.configured(__opts__)
        source = ["--", str(plan)] if plan else [f"--model={muster.model_directory()}"]
        report, code = muster.call("run", *flags, *source)
    except MusterError as error:
        report, code = {"error": {"message": str(error)}}, BAD_INPUT
    # An orchestration reads retcode from __context__, and salt-run from the result.
    __context__["retcode"] = code
    return {**report, "retcode": code}
