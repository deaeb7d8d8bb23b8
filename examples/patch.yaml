# Patches twelve web servers through Salt, and keeps the site in service. See docs/concepts/rollouts.md.
# Try it with `muster rehearse examples/patch.yaml`, and add `--fail web05:healthy` to see a rollback.
name: patch
targets:
  web:
    - {name: "web[01:04].dc1.example", labels: {rack: r1}}
    - {name: "web[05:08].dc1.example", labels: {rack: r2}}
    - {name: "web[09:12].dc1.example", labels: {rack: r3}}
stages:
  - name: roll
    targets: web
    serial: [1, "100%"]                        # one canary, then the rest
    soak: 10m                                  # after the canary
    approval: batches                          # then an operator runs `muster approve`
    max_unavailable: [2, {per: rack, max: 1}]
    max_fail_percentage: 10
    stages:
      - {name: drain, action: salt.state, with: {states: lb.drain}}
      - {name: upgrade, action: salt.state, with: {states: web.upgrade}}
      - {name: healthy, action: port.wait, with: {port: 443}}
      - {name: undrain, action: salt.state, with: {states: lb.undrain}}
    rollback:
      - {name: downgrade, action: salt.state, with: {states: [web.downgrade, lb.undrain]}}
    always:
      - {name: unsilence, action: salt.state, with: {states: monitoring.unsilence}}
