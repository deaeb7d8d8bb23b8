# Upgrades nine hypervisors through Salt, one in each rack at a time, and reboots those that need it. See docs/reference/salt.md.
# Try it with `muster rehearse examples/hypervisor-maintenance.yaml`, and add `--fail kvm05:reboot` to see a rack held.
#
# The states under `hypervisor.` stand for your own. On a server, allow.functions must list pkg.upgrade and
# file.file_exists. The master's external_auth must list those two, state.highstate and cmd.run_all.
name: hypervisor-maintenance
targets:
  hypervisors:
    - {name: "kvm[01:03].dc1.example", labels: {rack: r1}}
    - {name: "kvm[04:06].dc1.example", labels: {rack: r2}}
    - {name: "kvm[07:09].dc1.example", labels: {rack: r3}}
stages:
  - name: maintain
    targets: hypervisors
    serial: [1, "100%"]                        # one canary, then the rest
    max_unavailable: [2, {per: rack, max: 1}]  # a hypervisor that fails stays empty, and holds up its rack
    max_fail_percentage: 20
    stages:
      - {name: silence, action: salt.state, with: {states: hypervisor.silence}}
      - {name: evacuate, action: salt.state, with: {states: hypervisor.evacuate}, timeout: 2h}
      - {name: upgrade, action: salt.call, with: {function: pkg.upgrade, kwargs: {refresh: true, dist_upgrade: true}}}
      - {name: configure, action: salt.highstate}
      - name: pending                          # Ubuntu creates this file when an upgrade needs a reboot
        action: salt.call
        with: {function: file.file_exists, args: [/run/reboot-required], output: true}
      - {name: reboot, action: salt.reboot, when: "${{ stages.pending.outputs.value }}"}
      - {name: healthy, action: salt.state, with: {states: hypervisor.verify}, retries: 5, retry_delay: 30s}
      - {name: enable, action: salt.state, with: {states: hypervisor.enable}}
    always:
      - {name: unsilence, action: salt.state, with: {states: hypervisor.unsilence}}
