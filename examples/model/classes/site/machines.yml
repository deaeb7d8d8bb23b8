parameters:
  _param:
    ipmi_password: example-only
  maas:
    region:
      enabled: true
      domain: ${_param:cluster_domain}
      timeout:
        ready: 1200
        deployed: 2400
        attempts: 3
      ignore_deployed_machines: true
      machines:
        kvm01:
          pxe_interface_mac: "00:00:5e:00:53:11"
          distro_series: noble
          power_parameters:
            power_type: ipmi
            power_address: 198.51.100.11
            power_user: admin
            power_pass: ${_param:ipmi_password}
        kvm02:
          pxe_interface_mac: "00:00:5e:00:53:12"
          distro_series: noble
          power_parameters:
            power_type: ipmi
            power_address: 198.51.100.12
            power_user: admin
            power_pass: ${_param:ipmi_password}
        cmp001:
          pxe_interface_mac: "00:00:5e:00:53:31"
          distro_series: noble
          power_parameters:
            power_type: ipmi
            power_address: 198.51.100.31
            power_user: admin
            power_pass: ${_param:ipmi_password}
