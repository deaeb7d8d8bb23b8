#cloud-config
users:
  - name: stack
    groups: [sudo]
    shell: /bin/bash
    ssh_authorized_keys: [] # put your public key here
