# What sets each service apart. confined.yaml has what they share.
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: coordinator}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: coordinator}}
  template:
    metadata: {labels: {app.kubernetes.io/name: coordinator}}
    spec:
      containers:
        - name: service
          command: [muster-coordinator]
          envFrom: [{secretRef: {name: coordinator-user}}]
      volumes:
        - {name: settings, secret: {secretName: coordinator-settings, optional: true, defaultMode: 0440}}
---
# It listens on its pod's loopback, which `kubectl port-forward` reaches. It needs dashboard.password in its settings.
apiVersion: apps/v1
kind: Deployment
metadata: {name: dashboard}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: dashboard}}
  template:
    metadata: {labels: {app.kubernetes.io/name: dashboard}}
    spec:
      containers:
        - name: service
          command: [muster-dashboard]
          envFrom: [{secretRef: {name: dashboard-user}}]
      volumes:
        - {name: settings, secret: {secretName: dashboard-settings, optional: true, defaultMode: 0440}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: notifier}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: notifier}}
  template:
    metadata: {labels: {app.kubernetes.io/name: notifier}}
    spec:
      containers:
        - name: service
          command: [muster-notifier]
          envFrom: [{secretRef: {name: notifier-user}}]
      volumes:
        - {name: settings, secret: {secretName: notifier-settings, optional: true, defaultMode: 0440}}
{{- range .}}
{{- $inCluster := eq .Name "kube-watcher"}}
{{- if $inCluster}}
---
# It has no rights until you bind a role to it.
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{.Name}}}
automountServiceAccountToken: true
{{- end}}
---
{{- if .KeepsModel}}
# Create the claim `model` yourself, and put the model in it.
{{- end}}
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{.Name}}}
spec:
{{- if .KeepsModel}}
  strategy: {type: Recreate}
{{- end}}
  selector: {matchLabels: {app.kubernetes.io/name: {{.Name}}}}
  template:
    metadata: {labels: {app.kubernetes.io/name: {{.Name}}}}
    spec:
{{- if $inCluster}}
      serviceAccountName: {{.Name}}
{{- end}}
      containers:
        - name: service
          command: [muster-{{.Name}}]
          envFrom: [{secretRef: {name: {{.Name}}-user}}]
{{- if .KeepsModel}}
          env: [{name: MUSTER_MODEL, value: /srv/model}]
          volumeMounts: [{name: model, mountPath: /srv/model}]
{{- end}}
      volumes:
        - {name: settings, secret: {secretName: {{.Name}}-settings, optional: true, defaultMode: 0440}}
{{- if .KeepsModel}}
        - {name: model, persistentVolumeClaim: {claimName: model}}
{{- end}}
{{- end}}
