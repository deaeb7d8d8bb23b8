infra_vm_vcpus: 4
infra_vm_memory_mb: 16384
infra_vm_root_capacity: 50G
infra_vm_data_capacity: 100G
infra_vm_root_image: https://images.example/noble-server-cloudimg-amd64.img
admin_gateway: 192.0.2.1
# A template is no obstacle as long as the plan does not use it.
ansible_user: "{{ kayobe_ansible_user }}"
