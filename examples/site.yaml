# Brings a small site up: three hypervisors with a controller VM each, and six compute nodes in two racks.
# It then rolls an upgrade through the compute nodes.
# `muster demo` rehearses it. Try: muster rehearse examples/site.yaml --fail kvm02
name: example
max_lost_percentage: 25

targets:
  hypervisors:
    - {name: kvm01.dc1.example, labels: {rack: r1}, with: {enlist: {pxe_interface_mac: "52:54:00:00:01:01"}}}
    - {name: kvm02.dc1.example, labels: {rack: r2}, with: {enlist: {pxe_interface_mac: "52:54:00:00:01:02"}}}
    - {name: kvm03.dc1.example, labels: {rack: r2}, with: {enlist: {pxe_interface_mac: "52:54:00:00:01:03"}}}
  compute: # MAAS knows these already
    - {name: "cmp[01:03].dc1.example", labels: {rack: r1}}
    - {name: "cmp[04:06].dc1.example", labels: {rack: r2}}
  controllers:
    - {name: ctl01.dc1.example, parent: kvm01.dc1.example, labels: {role: ctl}}
    - {name: ctl02.dc1.example, parent: kvm02.dc1.example, labels: {role: ctl}}
    - {name: ctl03.dc1.example, parent: kvm03.dc1.example, labels: {role: ctl}}

stages:
  - name: enlist
    action: maas.enlist
    targets: hypervisors

  - name: ready
    action: maas.wait
    targets: [hypervisors, compute]
    with: {status: Ready}
    retries: 2

  - name: deploy
    action: maas.deploy
    targets: [hypervisors, compute]
    with: {distro_series: noble}
    limits:
      - {per: rack, max_failures: 1}

  - name: minions
    action: salt.registered
    targets: [hypervisors, compute]

  - name: libvirt
    action: salt.state
    targets: hypervisors
    with: {states: [libvirt]}

  - name: vms
    action: vm.present
    targets: controllers
    with:
      cpu: 4
      memory: 8GiB
      image: https://images.dc1.example/noble.img
      # A stock cloud image has no Salt. This one gets it from the Salt Project's repository.
      minion: {master: [cfg01.dc1.example], install: {version: "3007"}}

  - name: ssh
    action: port.wait
    targets: controllers
    with: {port: 22, search_regex: "^SSH-"}
    limits:
      - {where: {role: ctl}, min_succeeded: 2}

  # A rollout: each compute node goes through these four stages by itself, and few are out of service at once.
  - name: roll
    targets: compute
    serial: [1, "100%"]    # one canary, then the rest
    max_unavailable: 3     # a node that was lost earlier counts as one of these
    stages:
      - {name: drain, action: salt.state, with: {states: [compute.drain]}}
      - {name: upgrade, action: salt.state, with: {states: [compute.upgrade]}}
      - {name: healthy, action: port.wait, with: {port: 16514}}
      - {name: undrain, action: salt.state, with: {states: [compute.undrain]}}
