# Reinstalls the machines of one MAAS resource pool. It destroys what they hold.
# Try it with `muster rehearse examples/rebuild.yaml`, then with `muster run --check`.
name: rebuild
max_fail_percentage: 10
targets:
  lab: {maas: {pool: lab}}
stages:
  - name: release
    action: maas.release
    targets: lab
    with: {erase: true, quick_erase: true}
  - name: disks
    action: maas.configure
    targets: lab
    with:
      disk_layout: {type: lvm, root_size: 100G, volume_size: 40G}
  - name: deploy
    action: maas.deploy
    targets: lab
    with: {distro_series: noble}
    retries: 1
    timeout: 1h
  - {name: ssh, action: port.wait, targets: lab, with: {port: 22}}
