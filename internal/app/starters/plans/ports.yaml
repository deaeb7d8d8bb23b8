# Wait until a port is open on each host. It needs no settings.
name: ports

# A variable has its default here. Give it another value with --var port=443, or --vars FILE.
vars:
  port: 22

# Targets come in named groups. A range such as "web[01:20].dc1.example" stands for several.
targets:
  hosts:
    - {name: localhost, address: 127.0.0.1}

# Each target goes through the stages in order. `muster actions` lists what a stage can do.
stages:
  - name: open
    action: port.wait
    targets: hosts
    with:
      port: ${{ vars.port }}
    timeout: 30s
    max_fail_percentage: 0   # the run fails if any host does
