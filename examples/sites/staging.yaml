site: staging
inventory: staging.ini
behind_balancer: false
limits: {serial: "100%", max_unavailable: "100%", max_fail_percentage: 50}
