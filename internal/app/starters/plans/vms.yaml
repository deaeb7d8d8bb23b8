# Create VMs with libvirt, and wait until SSH answers.
name: vms

# A variable has its default here. Give it another value with --var bridge=br1, or --vars FILE.
vars:
  image: https://images.dc1.example/noble.img   # a cloud image, as qcow2 or raw
  bridge: br0

# A VM's parent is its hypervisor. Its address must be the one that your DHCP server gives it. You can leave the address
# out if the VM's name is in DNS, if it is on a libvirt network with DHCP, or if its image has qemu-guest-agent.
targets:
  guests:
    - {name: vm01.dc1.example, parent: kvm01.dc1.example, address: 192.0.2.21}
    - name: vm02.dc1.example
      parent: kvm02.dc1.example
      address: 192.0.2.22
      with: {create: {memory: 8GiB}}   # this VM's own parameters for the stage "create"

stages:
  - name: create
    action: vm.present   # `muster actions vm.present` lists its keys
    targets: guests
    with:
      cpu: 2
      memory: 4GiB
      image: ${{ vars.image }}
      nics: [{bridge: "${{ vars.bridge }}"}]
      host_key: true   # so that ssh.* stages know the VM from its first boot
      # minion: {master: [cfg01.dc1.example], install: {version: "3007"}}   # for a Salt minion; a stock image has none
      cloud_init:
        user_data:
          hostname: ${{ target.short_name }}
          # ssh_authorized_keys: ["ssh-ed25519 AAAA… you@example"]
    concurrency: {per: parent, max: 2}   # two at a time on each hypervisor

  - name: ssh
    action: port.wait
    targets: guests
    with: {port: 22, search_regex: "^SSH-"}
