# muster's settings. It reads this file from the current directory, or from --config.
# To use a setting, remove the # before it. `muster doctor` tests the settings.
# A variable such as MUSTER_DATA or MUSTER_SALT_URL takes precedence over this file.

# Where runs are kept. The default is ~/.local/state/muster.
# data: /var/lib/muster

# The directory of the files that a plan names with {secret: NAME}.
# secrets: /etc/muster/secrets
