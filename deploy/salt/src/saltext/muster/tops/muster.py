"""Uses a reclass node's applications as its minion's highstate.

.. code-block:: yaml

    master_tops:
      muster: {}
"""

import logging
from typing import Any

from saltext.muster.program import Muster, MusterError

__opts__: dict[str, Any]

log = logging.getLogger(__name__)

# If top() raised, Salt would only log the error and run the highstate without the
# node's states. So top() returns this nonexistent SLS, which makes the highstate fail.
UNRESOLVED = "muster_could_not_resolve_this_node"


def top(opts: dict[str, Any], **_: Any) -> dict[str, list[str]]:
    """Return the minion's states, by environment."""
    try:
        node = Muster.configured(__opts__).node(opts["id"])
    except MusterError as error:
        log.error("Cannot resolve the states of minion %s: %s", opts["id"], error)
        return {opts.get("saltenv") or "base": [UNRESOLVED]}
    return {node["environment"]: node["applications"]}
