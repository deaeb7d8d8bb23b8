# What installInfraKvm does in Mirantis's pipeline library. It needs a Salt master, and no model of its own:
# the master says which hosts there are, and salt-formula-salt builds the VMs.
#
#   muster run examples/install-infra-kvm.yaml
name: install-infra-kvm
max_fail_percentage: 0

targets:
  linux: {salt: "I@linux:system"}
  hypervisors: {salt: "I@salt:control"}
  vms: {salt_control: "I@salt:control"}
  others: {salt: "* and not I@salt:control", optional: true}

stages:
  - name: refresh
    action: salt.refresh
    targets: [linux, hypervisors]

  # This may restart the minion, which then loses the job. The pipeline means to tolerate its failure.
  - name: minion
    action: salt.state
    targets: hypervisors
    with: {states: [salt.minion], resend: true}
    retries: 1
    retry_delay: 5s
    ignore_errors: true

  - name: system
    action: salt.state
    targets: hypervisors
    with: {states: [linux.system, linux.network, ntp, rsyslog]}

  - name: libvirt
    action: salt.state
    targets: hypervisors
    with: {states: [libvirt]}

  - name: control
    action: salt.state
    targets: hypervisors
    with: {states: [salt.control]}

  # Like the pipeline, this accepts no key. Add `with: {accept: true}` if neither the formula nor the master does.
  - name: registered
    action: salt.registered
    targets: vms

  - name: reachable
    action: salt.reachable
    targets: vms

  - name: refresh-all
    action: salt.refresh
    targets: [vms, others]
