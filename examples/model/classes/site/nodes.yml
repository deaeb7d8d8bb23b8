parameters:
  reclass:
    storage:
      enabled: true
      node:
        hypervisors:
          name: kvm<<count>>
          domain: ${_param:cluster_domain}
          classes: [role.hypervisor]
          repeat:
            count: 2
            digits: 2
            params:
              single_address: {value: 192.0.2.<<count>>, start: 11}
        computes:
          name: cmp<<count>>
          domain: ${_param:cluster_domain}
          classes: [role.compute]
          repeat:
            count: 1
            digits: 3
            params:
              single_address: {value: 192.0.2.<<count>>, start: 31}
        controllers:
          name: ctl<<count>>
          domain: ${_param:cluster_domain}
          classes: [role.guest]
          repeat:
            count: 2
            digits: 2
            params:
              single_address: {value: 192.0.2.<<count>>, start: 21}
        databases:
          name: dbs<<count>>
          domain: ${_param:cluster_domain}
          classes: [role.guest]
          repeat:
            count: 2
            digits: 2
            params:
              single_address: {value: 192.0.2.<<count>>, start: 23}
