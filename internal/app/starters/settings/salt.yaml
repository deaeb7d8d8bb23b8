# salt-api, and a user that its external_auth allows. The password is in a file of its own.
# salt:
#   url: https://salt.dc1.example:8000
#   username: muster
#   password_file: /etc/muster/salt-password
