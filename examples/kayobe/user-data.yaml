#cloud-config
users:
  - name: stack
    sudo: ALL=(ALL) NOPASSWD:ALL
    shell: /bin/bash
    ssh_authorized_keys: [] # put your public key here
