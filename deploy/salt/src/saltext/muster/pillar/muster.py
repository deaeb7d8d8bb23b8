"""Uses a reclass node's parameters as its minion's pillar, like reclass's adapter.

.. code-block:: yaml

    ext_pillar:
      - muster: {}
"""

from typing import Any

from saltext.muster.program import Muster

__opts__: dict[str, Any]


def ext_pillar(minion_id: str, pillar: dict[str, Any]) -> dict[str, Any]:
    """Return the pillar for a minion.

    If this raises, Salt adds the error to the pillar's ``_errors`` key and refuses
    to apply states to the minion.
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
