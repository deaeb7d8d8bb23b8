# Three NATS servers and each service. docs/reference/installing.md has the commands that prepare this directory.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: muster

images:
  # Where you pushed the image of deploy/Dockerfile.
  - {name: muster, newName: registry.example/muster, newTag: latest}

# A second copy stands by. Give the dashboard, the notifier or a backend's service its settings, and then a count.
replicas:
  - {name: coordinator, count: 2}
  - {name: dashboard, count: 0}
  - {name: notifier, count: 0}
{{- range .}}
  - {name: {{.Name}}, count: {{if not .NeedsNoSettings}}0{{else}}1{{end}}}
{{- end}}

resources: [namespace.yaml, nats.yaml, services.yaml]
patches:
  - {path: confined.yaml, target: {kind: Deployment}}

secretGenerator:
  - name: nats
    files:
      - cluster/nats/nats-0.conf
      - cluster/nats/nats-1.conf
      - cluster/nats/nats-2.conf
      - cluster/nats/users.conf
      - cluster/nats/ca.pem
      - cluster/nats/server.pem
      - cluster/nats/server-key.pem
  - {name: coordinator-user, envs: [cluster/users/coordinator.env]}
  - {name: dashboard-user, envs: [cluster/users/dashboard.env]}
  - {name: notifier-user, envs: [cluster/users/notifier.env]}
{{- range .}}
  - {name: {{.Name}}-user, envs: [cluster/users/{{.Name}}.env]}
{{- end}}
configMapGenerator:
  - {name: nats-ca, files: [cluster/ca.pem]}
