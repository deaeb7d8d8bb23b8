# Wait for a cluster's nodes, and then for a Deployment.
name: kubernetes

# A variable has its default here. Give it another value with --var namespace=shop, or --vars FILE.
vars:
  namespace: kube-system

targets:
  nodes:
    - "cmp[01:05].dc1.example"
  workloads:
    - coredns
  # To apply manifests, make each of their objects a target, and add the last stage below.
  # app: {manifests: manifests/}

# `muster actions k8s` lists what a stage can do with a cluster.
stages:
  - name: joined
    action: k8s.wait
    targets: nodes
    with: {kind: Node, short_name: true}   # the node is called cmp01, without the domain
    timeout: 15m
    max_fail_percentage: 20

  - name: available
    action: k8s.wait
    targets: workloads
    with: {kind: Deployment, namespace: "${{ vars.namespace }}"}

  # - {name: apply, action: k8s.apply, targets: app, max_fail_percentage: 0}
