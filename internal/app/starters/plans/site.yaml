# Install machines with MAAS, and configure them with Salt.
name: site
max_lost_percentage: 10   # the run stops once more than a tenth of the machines have failed

# A variable has its default here. Give it another value with --var release=jammy, or --vars FILE.
vars:
  release: noble

# These are names that MAAS knows. A group can also be a source, such as {maas: {pool: lab}}.
targets:
  metal:
    - {name: "cmp[01:05].dc1.example", labels: {rack: r1}}
    - {name: "cmp[06:10].dc1.example", labels: {rack: r2}}

# Each machine goes through the stages in order. `muster actions maas` lists what MAAS can do.
stages:
  - name: ready
    action: maas.wait
    targets: metal
    with: {status: Ready, ignore_deployed_machines: true}   # leave a Deployed machine alone
    retries: 2                                              # a retry commissions the machine again

  - name: deploy
    action: maas.deploy
    targets: metal
    with:
      distro_series: ${{ vars.release }}
      # user_data: {file: user-data.yaml}   # for cloud-init, which must install the Salt minion
    limits: [{per: rack, max_failures: 1}]

  - name: minions
    action: salt.registered   # waits until the master has accepted the minion's key
    targets: metal

  - name: configure
    action: salt.state
    targets: metal
    with: {states: [linux.system]}   # an example; name your own states
