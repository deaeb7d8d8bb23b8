# One plan for two sites. Each site's file gives its inventory and its limits. See docs/reference/values.md.
#   muster rehearse examples/sites/plan.yaml --vars examples/sites/staging.yaml
#   muster rehearse examples/sites/plan.yaml --vars examples/sites/production.yaml --var version=2.10
name: upgrade ${{ vars.site }}
vars:
  version: "2.9"
  # These have no default, so the plan cannot run without a site's file.
  site:
  inventory:
  limits:
  behind_balancer:
targets:
  web: {inventory: "${{ vars.inventory }}", group: web, label_vars: [rack]}
stages:
  - name: roll
    targets: web
    serial: ${{ vars.limits.serial }}
    max_unavailable: ${{ vars.limits.max_unavailable }}
    max_fail_percentage: ${{ vars.limits.max_fail_percentage }}
    stages:
      - name: drain
        action: salt.state
        with: {states: lb.drain, pillar: {backend: "${{ target.short_name }}"}}
        when: ${{ vars.behind_balancer }}
      - name: upgrade
        action: salt.state
        with: {states: web.upgrade, pillar: {version: "${{ vars.version }}"}}
      - name: restart
        action: salt.state
        with: {states: web.restart}
        when: ${{ stages.upgrade.changed }}
      - {name: healthy, action: port.wait, with: {port: 443}}
      - name: undrain
        action: salt.state
        with: {states: lb.undrain, pillar: {backend: "${{ target.short_name }}"}}
        when: ${{ vars.behind_balancer }}
