# What `kayobe infra vm provision` does: create each VM on its hypervisor, then wait for SSH. Every value comes from your
# Kayobe configuration, unchanged. With Kayobe's virtualenv active, and its kayobe-env sourced:
#
#   source examples/kayobe/muster-env
#   muster rehearse examples/kayobe/infra-vms.yaml
#   muster run examples/kayobe/infra-vms.yaml --limit GROUP
#
# These of Kayobe's variables are used:
#
#   infra_vm_hypervisor                  the parent; muster logs in as stack, unless MUSTER_LIBVIRT_URI says otherwise
#   infra_vm_vcpus, _memory_mb           cpu, memory
#   infra_vm_boot_firmware, _machine     firmware, machine
#   infra_vm_volumes                     disks
#   infra_vm_interfaces                  nics, with MAC addresses by which cloud-init gives them Kayobe's names
#   infra_vm_network_interfaces          cloud_init.network_config, with their addresses and the resolv_ variables
#   infra_vm_bootstrap_user              cloud_init.user_data, with the key in ssh_public_key_path
#   infra_vm_provision_max_fail_percentage, or else kayobe_max_fail_percentage, is the limit of each stage
#
# infra_vm_provision_timeout is not read: use --set ssh.timeout=10m. docs/reference/migrating.md says what is left to Kayobe.
name: infra-vms

targets:
  # No stage names this group. It gives each hypervisor its address.
  kvm: {ansible: hypervisors}
  vms:
    ansible: infra-vms
    parent_var: infra_vm_hypervisor
    label_vars: [muster_max_fail_percentage]
    # muster-vars.yml derives the muster_ variables from Kayobe's.
    with_vars:
      create:
        cpu: $infra_vm_vcpus
        memory: ${infra_vm_memory_mb}MiB
        firmware: $muster_firmware
        machine: $muster_machine
        disks: $muster_disks
        nics: $muster_nics
        cloud_init: $muster_cloud_init

stages:
  - name: create
    action: vm.present
    targets: vms
    # Only a rehearsal without Kayobe uses this. Its VMs are made up, and have no variables.
    with: {memory: 16GiB}
    # Kayobe's play runs on the hypervisors, so its percentage counts those.
    limits: {count: parent, max_fail_percentage: {label: muster_max_fail_percentage}}

  - name: ssh
    action: port.wait
    targets: vms
    with: {port: 22, search_regex: ^SSH-}
    timeout: 360
    limits: {max_fail_percentage: {label: muster_max_fail_percentage}}
