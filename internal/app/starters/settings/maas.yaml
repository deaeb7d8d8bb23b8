# The MAAS region. `sudo maas apikey --username NAME` prints a key, which goes in a file of its own.
# maas:
#   url: http://maas.dc1.example:5240/MAAS
#   api_key_file: /etc/muster/maas-key
