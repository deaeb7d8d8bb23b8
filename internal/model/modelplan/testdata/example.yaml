# Generated from a reclass model. Each {model: ...} is looked up there when it is needed.
# Any share of the hosts may fail; set max_fail_percentage, or limits per role, to stop sooner.
name: dc1

targets:
  config_node:
    - cfg01.dc1.example
  hypervisors:
    - name: kvm01.dc1.example
      address: 192.0.2.11
      labels: {role: kvm}
      with:
        enlist:
          power_parameters:
            power_address: 198.51.100.11
            power_pass: {model: 'cfg01.dc1.example:maas:region:machines:kvm01:power_parameters:power_pass'}
            power_type: ipmi
            power_user: admin
          pxe_interface_mac: ['00:00:5e:00:53:11']
    - name: kvm02.dc1.example
      address: 192.0.2.12
      labels: {role: kvm}
      with:
        enlist:
          power_parameters:
            power_address: 198.51.100.12
            power_pass: {model: 'cfg01.dc1.example:maas:region:machines:kvm02:power_parameters:power_pass'}
            power_type: ipmi
            power_user: admin
          pxe_interface_mac: ['00:00:5e:00:53:12']
  other_machines:
    - name: cmp001.dc1.example
      labels: {role: cmp}
      with:
        enlist:
          power_parameters:
            power_address: 198.51.100.31
            power_pass: {model: 'cfg01.dc1.example:maas:region:machines:cmp001:power_parameters:power_pass'}
            power_type: ipmi
            power_user: admin
          pxe_interface_mac: ['00:00:5e:00:53:31']
  vms:
    - name: ctl01.dc1.example
      parent: kvm01.dc1.example
      labels: {role: ctl}
      with: {vms: {cpu: 4, disks: [{name: system, size: 20GiB}], memory: 8GiB}}
    - name: ctl02.dc1.example
      parent: kvm02.dc1.example
      labels: {role: ctl}
      with: {vms: {cpu: 4, disks: [{name: system, size: 20GiB}], memory: 8GiB}}
    - name: dbs01.dc1.example
      parent: kvm01.dc1.example
      labels: {role: dbs}
      with: {vms: {cpu: 2, disks: [{name: system, size: 20GiB}, {name: data, size: 100GiB}], memory: 4GiB}}
    - name: dbs02.dc1.example
      parent: kvm02.dc1.example
      labels: {role: dbs}
      with: {vms: {cpu: 2, disks: [{name: system, size: 20GiB}, {name: data, size: 100GiB}], memory: 4GiB}}

stages:
  # The declared nodes get their files, from which Salt makes their pillars.
  - name: generate
    action: reclass.generate
    targets: config_node

  # MAAS commissions and deploys the machines.
  - name: enlist
    action: maas.enlist
    targets: [hypervisors, other_machines]
    with: {ignore_deployed_machines: true}
  - name: ready
    action: maas.wait
    targets: [hypervisors, other_machines]
    with: {ignore_deployed_machines: true, status: Ready}
    timeout: 20m
    retries: 3
  - name: deploy
    action: maas.deploy
    targets: [hypervisors, other_machines]
    with: {distro_series: noble}
    timeout: 40m
    retries: 3

  # The physical hosts' minions come up.
  - name: registered
    action: salt.registered
    targets: [hypervisors, other_machines]
  - name: reachable
    action: salt.reachable
    targets: [hypervisors, other_machines]
  - name: refresh
    action: salt.refresh
    targets: [hypervisors, other_machines]

  # Salt sets up the hypervisors. salt.minion restarts the minion, so its answer may be lost.
  - name: minion
    action: salt.state
    targets: hypervisors
    with: {resend: true, states: [salt.minion]}
    retries: 1
    ignore_errors: true
  - name: system
    action: salt.state
    targets: hypervisors
    with: {states: [linux.system, linux.network, ntp]}
  - name: libvirt
    action: salt.state
    targets: hypervisors
    with: {states: [libvirt]}

  # The VMs start, and their minions come up.
  - name: vms
    action: vm.present
    targets: vms
    with:
      image: https://images.example.org/noble-with-salt-minion.img
      minion: {master: [192.0.2.2]}
      nics: [{bridge: br-mgmt}]
  - name: vms-registered
    action: salt.registered
    targets: vms
  - name: vms-reachable
    action: salt.reachable
    targets: vms
  - name: last-refresh
    action: salt.refresh
    targets: [other_machines, vms]
