# Roll a change through hosts that are in service, with Salt.
name: rollout

# A variable has its default here. Give it another value with --var version=2.0, or --vars FILE.
vars:
  version: "1.0"
  port: 443

# A group can also be a source, such as {inventory: hosts.ini, group: web} or {salt: "G@role:web"}.
targets:
  web:
    - {name: "web[01:03].dc1.example", labels: {rack: r1}}
    - {name: "web[04:06].dc1.example", labels: {rack: r2}}

stages:
  # This stage is a block: a host goes through all of its stages before it makes room for another.
  - name: roll
    targets: web
    serial: [1, "100%"]                    # one host first, and then the rest
    max_unavailable: {per: rack, max: 1}   # a host that fails still counts as unavailable
    max_fail_percentage: 0                 # after a failure, no further host begins
    stages:
      # The states are examples. Name your own.
      - {name: drain, action: salt.state, with: {states: lb.drain}}
      - name: upgrade
        action: salt.state
        with:
          states: web.upgrade
          pillar: {version: "${{ vars.version }}"}
      - name: restart
        action: salt.state
        with: {states: web.restart}
        when: ${{ stages.upgrade.changed }}   # only where the upgrade changed something
      - {name: healthy, action: port.wait, with: {port: "${{ vars.port }}"}, timeout: 5m}
      - {name: undrain, action: salt.state, with: {states: lb.undrain}}
    rollback:   # runs for a host that has failed in one of the stages above
      - {name: downgrade, action: salt.state, with: {states: [web.downgrade, lb.undrain]}}
