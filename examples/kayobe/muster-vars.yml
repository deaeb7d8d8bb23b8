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

# A MAC address for each of Kayobe's networks. cloud-init finds a NIC by that address, and gives it the name that Kayobe
# expects, whatever the guest's kernel would have called it.
muster_macs: >-
  {%- set macs = {} -%}
  {%- for interface in infra_vm_interfaces if interface.net_name is defined -%}
    {%- set digits = (inventory_hostname ~ '/' ~ interface.net_name) | hash('sha256') -%}
    {%- set derived = ('52' ~ digits[:10]) | regex_findall('..') | join(':') -%}
    {%- set _ = macs.update({interface.net_name: interface.mac | default(derived)}) -%}
  {%- endfor -%}
  {{ macs }}

muster_nics: >-
  {%- set nics = [] -%}
  {%- for interface in infra_vm_interfaces -%}
    {%- set nic = dict(interface.items() | selectattr(0, 'in', ['network', 'bridge', 'mac', 'model'])) -%}
    {%- set _ = nics.append(dict(nic, mac=muster_macs[interface.net_name]) if interface.net_name is defined else nic) -%}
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
    {%- set entry = {'name': device.device, 'subnets': [subnet]} -%}
    {%- set nic = dict({'mac_address': muster_macs[network]} if network in muster_macs else {}, type='physical') -%}
    {%- if device.mtu is defined -%}
      {%- set _ = entry.update(mtu=device.mtu | int) -%}
    {%- endif -%}
    {%- if device.backend is defined -%}
      {%- set link = [device.backend] | flatten | first -%}
      {%- set _ = entry.update(type='vlan', vlan_link=link, vlan_id=network | net_vlan | int) -%}
      {%- if link not in network_interfaces | map('net_interface') and link not in config | map(attribute='name') -%}
        {%- set _ = config.append(dict(nic, name=link)) -%}
      {%- endif -%}
    {%- else -%}
      {%- set _ = entry.update(nic) -%}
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
