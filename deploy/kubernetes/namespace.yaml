apiVersion: v1
kind: Namespace
metadata:
  name: muster
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# Only a pod that names an account of its own gets a token.
apiVersion: v1
kind: ServiceAccount
metadata: {name: default}
automountServiceAccountToken: false
