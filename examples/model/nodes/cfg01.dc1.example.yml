# The Salt master and MAAS. It exists already; every other node is declared in site.nodes.
classes:
  - site.common
  - site.machines
  - site.nodes
parameters:
  salt:
    master:
      enabled: true
      accept_policy: auto_accept
