# Patches and reboots web servers over SSH, while HAProxy keeps the site in service. See docs/recipes/patch-and-reboot.md.
# Try it with `muster rehearse examples/patch-ssh/plan.yaml`, and add `--fail web05:upgrade` to see a host stay out.
name: patch-ssh
vars: {balancer: lb01.dc1.example}
targets:
  web:
    - {name: "web[01:04].dc1.example", labels: {rack: r1}}
    - {name: "web[05:08].dc1.example", labels: {rack: r2}}
    - {name: "web[09:12].dc1.example", labels: {rack: r3}}
stages:
  - name: roll
    targets: web
    serial: [1, "100%"]                        # one canary, then the rest
    max_unavailable: [3, {per: rack, max: 1}]
    max_fail_percentage: 10
    stages:
      - name: drain
        action: ssh.run
        timeout: 10m
        with:
          host: ${{ vars.balancer }}
          become: true
          script: {file: balancer.sh}
          env: {SERVER: "${{ target.short_name }}", STATE: drain}
      - name: upgrade
        action: ssh.run
        with: {script: {file: upgrade.sh}, become: true}
      - name: reboot
        action: ssh.reboot
        when: ${{ stages.upgrade.outputs.reboot_required }}
        with: {become: true}
      - name: healthy
        action: http.wait
        with: {url: "http://${{ target.address }}:8080/healthz", for: 30s}
      - name: undrain
        action: ssh.run
        with:
          host: ${{ vars.balancer }}
          become: true
          script: {file: balancer.sh}
          env: {SERVER: "${{ target.short_name }}", STATE: ready}
