"""Gives each minion the applications of its node as its highstate.

.. code-block:: yaml

    master_tops:
      muster: {}
"""

import logging
from typing import Any

from saltext.muster.program import Muster, MusterError

__opts__: dict[str, Any]

log = logging.getLogger(__name__)

# Salt only logs a top's exception, and goes on without its states.
# An SLS that does not exist makes the highstate fail instead.
UNRESOLVED = "muster_could_not_resolve_this_node"


def top(opts: dict[str, Any], **_: Any) -> dict[str, list[str]]:
    """Return the minion's states, by environment."""
    try:
        node = Muster.configured(__opts__).node(opts["id"])
    except MusterError as error:
        log.error("No top for %s: %s", opts["id"], error)
        return {opts.get("saltenv") or "base": [UNRESOLVED]}
    return {node["environment"]: node["applications"]}
