# Deletes a VM and all its disks, and builds it again. Each new run does so again. See docs/recipes/replace-a-vm.md.
name: replace-vm
targets:
  vms:
    - {name: app01.dc1.example, parent: kvm01.dc1.example, address: 192.0.2.25}
stages:
  - name: replace
    targets: vms
    max_unavailable: 1
    max_fail_percentage: 0
    stages:
      - {name: remove, action: vm.absent, timeout: 30m}  # it first downloads the new image
      - name: create
        action: vm.present
        with:
          cpu: 2
          memory: 4GiB
          image: https://images.dc1.example/noble.img
          disks: [{size: 40GiB}]
          nics: [{bridge: br-mgmt}]
          cloud_init:
            network_config:
              version: 2
              ethernets:
                mgmt:
                  match: {name: "e*"}
                  addresses: ["${{ target.address }}/24"]
                  routes: [{to: 0.0.0.0/0, via: 192.0.2.1}]
                  nameservers: {addresses: [192.0.2.1]}
          minion: {master: [cfg01.dc1.example], install: {version: "3007"}}  # no newer than the master
      - {name: registered, action: salt.registered, with: {replace_key: true}}
      - {name: reachable, action: salt.reachable}
      - {name: configure, action: salt.highstate}
      - {name: healthy, action: port.wait, with: {port: 443}}
