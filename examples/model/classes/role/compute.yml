classes:
  - site.common
parameters:
  linux:
    network:
      enabled: true
      interface:
        eno1:
          enabled: true
          type: eth
          address: ${_param:single_address}
          netmask: 255.255.255.0
