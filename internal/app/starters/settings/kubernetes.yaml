# The cluster. By default, muster uses the same file and context as kubectl.
# kubernetes:
#   kubeconfig: /etc/muster/kubeconfig
#   context: production
