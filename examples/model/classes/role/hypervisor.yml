classes:
  - site.common
  - site.vms
parameters:
  libvirt:
    server:
      enabled: true
  linux:
    network:
      enabled: true
      interface:
        br-mgmt:
          enabled: true
          type: bridge
          address: ${_param:single_address}
          netmask: 255.255.255.0
          use_interfaces: [eno1]
