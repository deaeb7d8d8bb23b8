site: production
inventory: production.ini
behind_balancer: true
limits:
  serial: [1, "100%"]
  max_unavailable: {per: rack, max: 1}
  max_fail_percentage: 0
