parameters:
  _param:
    cluster_name: dc1
    cluster_domain: ${_param:cluster_name}.example
    salt_master_host: 192.0.2.2
  linux:
    system:
      enabled: true
  ntp:
    client:
      enabled: true
      strata: [192.0.2.1]
  salt:
    minion:
      enabled: true
      master:
        host: ${_param:salt_master_host}
