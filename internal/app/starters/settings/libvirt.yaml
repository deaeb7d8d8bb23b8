# How to reach a hypervisor. {host} stands for a VM's parent.
# libvirt:
#   uri: "qemu+ssh://root@{host}/system"
