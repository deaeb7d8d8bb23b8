# What `kayobe infra vm provision` does: create each VM on its hypervisor, then wait for SSH.
#
#   muster rehearse examples/kayobe/infra-vms.yaml --fail kvm02
#   MUSTER_LIBVIRT_URI='qemu+ssh://stack@{host}/system' muster run examples/kayobe/infra-vms.yaml --limit monitoring
name: infra-vms

# Kayobe's kayobe_max_fail_percentage: for each stage that sets none.
max_fail_percentage: 40
# Kayobe has no such limit. Its count starts again in each play.
max_lost_percentage: 50

targets:
  vms:
    inventory: inventory
    group: infra-vms
    parent_var: infra_vm_hypervisor
    label_vars: [role]
    with_vars:
      create:
        cpu: $infra_vm_vcpus
        memory: ${infra_vm_memory_mb}MiB
        image: $infra_vm_root_image
        disks:
          - {name: root, size: $infra_vm_root_capacity}
          - {name: data, size: $infra_vm_data_capacity}
        cloud_init:
          user_data: {file: user-data.yaml}
          network_config:
            version: 2
            ethernets:
              admin:
                match: {name: "e*"}
                addresses: ["${ansible_host}/24"]
                routes: [{to: default, via: $admin_gateway}]

stages:
  - name: create
    action: vm.present
    targets: vms
    with:
      nics: [{bridge: br-admin}]
    concurrency: {per: parent, max: 2}
    # Kayobe's play runs on the hypervisors, so its percentage counts those: here, one of three may have a failed VM.
    limits: {count: parent, max_fail_percentage: 34}

  - name: ssh
    action: port.wait
    targets: vms
    with: {port: 22, search_regex: ^SSH-}
    timeout: 360
    # Kayobe's <playbook>_max_fail_percentage: for this stage alone.
    max_fail_percentage: 20
