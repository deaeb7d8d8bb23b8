# Installs a rack of new machines through MAAS. It wipes their disks. See docs/recipes/add-a-rack.md.
name: add-rack
max_fail_percentage: 25

targets:
  rack:
    inventory: hosts.ini
    with_vars:
      enlist:
        pxe_interface_mac: $mac
        power_parameters: {power_type: ipmi, power_address: $bmc, power_user: admin, power_pass: {secret: bmc}}
      configure:
        interface: {ip: $ansible_host, subnet: pxe}   # a subnet's name or CIDR in MAAS

stages:
  - name: enlist
    action: maas.enlist
    targets: rack
    with: {ignore_deployed_machines: true}            # a machine that is in use is left alone for the whole run

  - name: ready
    action: maas.wait
    targets: rack
    retries: 2                                        # a retry commissions the machine again
    timeout: 1h

  - name: configure
    action: maas.configure
    targets: rack
    with: {disk_layout: {type: flat}}

  - name: deploy
    action: maas.deploy
    targets: rack
    with: {distro_series: noble}
    retries: 1
    timeout: 90m

  - name: booted
    action: ssh.wait
    targets: rack
    with: {cloud_init: true, accept_host_key: new}
