---
all:
  vars: {a: all, flags: [yes, "no", off, 010, 0x10, 1_000, 1.5, ~, 1:30]}
  hosts:
    bastion:2200:
    ctl01:
  children:
    cloud:
      vars: &cloud {a: cloud, b: cloud}
      children:
        ctl:
          hosts:
            ctl[01:03]: {c: host}
          vars:
            <<: *cloud
            b: ctl
        compute:
          hosts: cmp1
        empty:
rack_a:
  vars: {a: rack, b: rack, c: rack}
  hosts:
    ctl01: {nics: [{bridge: br0}, {network: default}]}
    cmp1:
spare: &spare
  hosts: {spare1: }
  vars: {a: spare}
like_spare:
  <<: *spare
  hosts: {spare2: }
