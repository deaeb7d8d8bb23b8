# Waits for each worker to join a cluster, then rolls a small application out.
# Try it with no cluster: muster rehearse examples/kubernetes/plan.yaml --fail cmp03
name: shop
targets:
  workers:
    - cmp[01:10].dc1.example
  shop: {manifests: manifests}
stages:
  - name: joined
    action: k8s.wait
    targets: workers
    with: {kind: Node, short_name: true}
    timeout: 15m
    max_fail_percentage: 10
  - name: rollout
    action: k8s.apply
    targets: shop
    timeout: 5m
    max_fail_percentage: 0
