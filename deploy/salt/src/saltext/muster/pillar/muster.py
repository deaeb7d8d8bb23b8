"""Gives each minion the parameters of its node, as reclass's own adapter does.

.. code-block:: yaml

    ext_pillar:
      - muster: {}
"""

from typing import Any

from saltext.muster.program import Muster

__opts__: dict[str, Any]


def ext_pillar(minion_id: str, pillar: dict[str, Any]) -> dict[str, Any]:
    """Resolve the minion's node.

    Salt puts an exception into the pillar's ``_errors``, and then applies no state.
    """
    node = Muster.configured(__opts__).node(minion_id)
    return {
        **node["parameters"],
        "__reclass__": {
            "nodename": minion_id,
            "applications": node["applications"],
            "classes": node["classes"],
            "environment": node["environment"],
        },
    }
