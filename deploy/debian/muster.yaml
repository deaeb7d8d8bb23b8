# The settings of muster.service. /usr/share/doc/muster/docs/reference/operating.md lists them all.
# A relative path starts from this directory, which only root and the service can enter.
# After a change: systemctl restart muster

#maas:
#  url: http://maas.dc1.example:5240/MAAS
#  api_key_file: maas-key

#libvirt:
#  uri: qemu+ssh://root@{host}/system    # the key and known_hosts go into .ssh, here

#salt:
#  url: https://salt.dc1.example:8000
#  username: muster
#  password_file: salt-password

#kubernetes:
#  kubeconfig: kubeconfig

#model: /srv/salt/reclass
#secrets: secrets

# What plans may ask for. No secret and no value of the model is handed out until it is listed.
# The other three allow everything until they are set.
#allow:
#  secrets: [bmc, dc1/*]
#  model: ["*.dc1.example:salt:control"]
#  actions: [maas.*, vm.*, port.wait]
#  images: ["https://images.dc1.example/"]
#  networks: [192.0.2.0/24]

#metrics: 127.0.0.1:9464
