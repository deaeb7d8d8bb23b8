# Kayobe's variables, in the forms that muster takes. Ansible renders them for each VM.

muster_max_fail_percentage: >-
  {{ infra_vm_provision_max_fail_percentage | default(kayobe_max_fail_percentage) | default(100) }}

muster_firmware: "{{ infra_vm_boot_firmware | default('bios', true) }}"
muster_machine: "{{ infra_vm_machine | default('q35' if muster_firmware == 'efi' else 'pc', true) }}"

# muster keeps all disks in one pool. To use another, set both this and MUSTER_LIBVIRT_POOL.
muster_pool: default

# muster names a VM as the inventory does, and puts that name before each disk's name.
muster_disks: >-
  {%- set disks = [] -%}
  {%- set _ = infra_vm_name == inventory_hostname or undef() | mandatory('infra_vm_name differs from the host') -%}
  {%- for volume in infra_vm_volumes -%}
    {%- set _ = volume.pool | default('default') == muster_pool or undef() | mandatory('a volume is not in muster_pool') -%}
    {%- set _ = disks.append({
      'name': volume.name | regex_replace('^' ~ infra_vm_name | regex_escape ~ '-', ''),
      'size': volume.capacity,
      'format': volume.format | default('qcow2'),
      'image': volume.image | default('') | trim,
    }) -%}
  {%- endfor -%}
  {{ disks }}

muster_nics: >-
  {%- set nics = [] -%}
  {%- for interface in infra_vm_interfaces -%}
    {%- set _ = nics.append(dict(interface.items() | selectattr(0, 'in', ['network', 'bridge', 'mac', 'model']))) -%}
  {%- endfor -%}
  {{ nics }}

muster_cloud_init:
  user_data:
    users:
      - name: "{{ bootstrap_user }}"
        sudo: ALL=(ALL) NOPASSWD:ALL
        shell: /bin/bash
        ssh_authorized_keys: ["{{ lookup('file', ssh_public_key_path) }}"]
  network_config: {version: 1, config: "{{ muster_network }}"}

# An interface to which Kayobe has not allocated an address asks for one by DHCP.
muster_network: >-
  {%- set config = [] -%}
  {%- for network in network_interfaces -%}
    {%- set device = network | net_configdrive_network_device -%}
    {%- set subnet = {'type': 'dhcp'} -%}
    {%- if device.address is defined and device.bootproto == 'static' -%}
      {%- set subnet = dict(device.items() | selectattr(0, 'in', ['address', 'netmask', 'gateway']), type='static') -%}
    {%- endif -%}
    {%- set entry = {'type': 'physical', 'name': device.device, 'subnets': [subnet]} -%}
    {%- if device.mtu is defined -%}
      {%- set _ = entry.update(mtu=device.mtu | int) -%}
    {%- endif -%}
    {%- if device.backend is defined -%}
      {%- set link = [device.backend] | flatten | first -%}
      {%- set _ = entry.update(type='vlan', vlan_link=link, vlan_id=network | net_vlan | int) -%}
      {%- if link not in network_interfaces | map('net_interface') and link not in config | map(attribute='name') -%}
        {%- set _ = config.append({'type': 'physical', 'name': link}) -%}
      {%- endif -%}
    {%- endif -%}
    {%- set _ = config.append(entry) -%}
  {%- endfor -%}
  {%- if resolv_nameservers -%}
    {%- set _ = config.append({
      'type': 'nameserver',
      'address': resolv_nameservers,
      'search': (resolv_search | default(resolv_domain, true) | default('', true)).split(),
    }) -%}
  {%- endif -%}
  {{ config }}
