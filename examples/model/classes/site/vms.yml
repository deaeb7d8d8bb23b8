parameters:
  _param:
    guest_image: https://images.example.org/noble-with-salt-minion.img   # a stock image needs minion_install
  salt:
    control:
      enabled: true
      virt_enabled: true
      size:
        control: {cpu: 4, ram: 8192, disk_profile: small, net_profile: default}
        database: {cpu: 2, ram: 4096, disk_profile: data, net_profile: default}
      cluster:
        internal:
          engine: virt
          domain: ${_param:cluster_domain}
          node:
            ctl01:
              provider: kvm01.${_param:cluster_domain}
              image: ${_param:guest_image}
              size: control
            ctl02:
              provider: kvm02.${_param:cluster_domain}
              image: ${_param:guest_image}
              size: control
            dbs01:
              provider: kvm01.${_param:cluster_domain}
              image: ${_param:guest_image}
              size: database
            dbs02:
              provider: kvm02.${_param:cluster_domain}
              image: ${_param:guest_image}
              size: database
  virt:
    disk:
      small:
        - system: {size: 20480}
      data:
        - system: {size: 20480}
        - data: {size: 102400}
    nic:
      default:
        - {name: eth0, bridge: br-mgmt}
