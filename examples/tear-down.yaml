# Destroys the site of examples/model: its VMs, the data on its machines, and its Salt keys. See docs/recipes/tear-down.md.
name: tear-down
max_fail_percentage: 0  # if a VM cannot be removed, no machine is released

targets:
  vms:
    - {name: ctl01.dc1.example, parent: kvm01.dc1.example}
    - {name: ctl02.dc1.example, parent: kvm02.dc1.example}
    - {name: dbs01.dc1.example, parent: kvm01.dc1.example}
    - {name: dbs02.dc1.example, parent: kvm02.dc1.example}
  machines:
    - {name: kvm01.dc1.example, address: 192.0.2.11}
    - {name: kvm02.dc1.example, address: 192.0.2.12}
    - cmp001.dc1.example

stages:
  - {name: remove, action: vm.absent, targets: vms}

  - name: release
    action: maas.release
    targets: machines
    with: {erase: true}
    timeout: 24h        # a full erasure of large disks takes hours

  # This comes last, because a minion that still runs would present its key again.
  - {name: keys, action: salt.key_absent, targets: [vms, machines]}
