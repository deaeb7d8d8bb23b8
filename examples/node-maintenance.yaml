# Upgrades and reboots the workers of a Kubernetes cluster, within the pods' disruption budgets. See docs/recipes/kubernetes-nodes.md.
# Try it with `muster rehearse examples/node-maintenance.yaml`, and add `--fail cmp04:drain` to see a drain that is blocked.
name: node-maintenance
targets:
  workers:
    - {name: "cmp[01:03].dc1.example", labels: {rack: r1}}
    - {name: "cmp[04:06].dc1.example", labels: {rack: r2}}
    - {name: "cmp[07:09].dc1.example", labels: {rack: r3}}
stages:
  - name: roll
    targets: workers
    serial: [1, "100%"]                        # one canary, then the rest
    max_unavailable: [2, {per: rack, max: 1}]
    max_fail_percentage: 0                     # stop at the first failure; that node stays cordoned
    stages:
      - name: drain
        action: k8s.drain
        with: {short_name: true, ignore_daemonsets: true}
      - name: upgrade
        action: ssh.run
        with:
          become: true
          env: {DEBIAN_FRONTEND: noninteractive}
          # Hold the Kubernetes packages with apt-mark, so that this leaves their version alone.
          script: |
            set -e
            apt-get -o APT::Update::Error-Mode=any update
            apt-get --yes --with-new-pkgs -o DPkg::Lock::Timeout=300 -o Dpkg::Options::=--force-confold upgrade
      - name: reboot
        action: ssh.reboot
        with: {become: true}
      - name: uncordon                         # waits until the kubelet reports Ready from the new boot
        action: k8s.uncordon
        with: {short_name: true}
