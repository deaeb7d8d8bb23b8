# Reinstalls the machines of one MAAS resource pool, a few at a time. It destroys what they hold.
# Try it with `muster rehearse examples/rebuild.yaml`, then with `muster run --check`.
name: rebuild
targets:
  lab: {maas: {pool: lab}}
stages:
  - name: rebuild
    targets: lab
    serial: [1, "100%"]      # one canary, then the rest
    max_unavailable: "10%"   # at least one; a machine that fails keeps its slot
    max_fail_percentage: 10
    stages:
      - name: release
        action: maas.release
        with: {erase: true, quick_erase: true}
      - name: disks
        action: maas.configure
        with:
          disk_layout: {type: lvm, root_size: 100G, volume_size: 40G}
      - name: deploy
        action: maas.deploy
        with: {distro_series: noble}
        retries: 1
        timeout: 1h
      - {name: ssh, action: port.wait, with: {port: 22}}
