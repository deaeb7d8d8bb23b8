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
metadata: {name: port-prober}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: port-prober}}
  template:
    metadata: {labels: {app.kubernetes.io/name: port-prober}}
    spec:
      containers:
        - name: service
          command: [muster-port-prober]
          envFrom: [{secretRef: {name: port-prober-user}}]
      volumes:
        - {name: settings, secret: {secretName: port-prober-settings, optional: true, defaultMode: 0440}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: maas-watcher}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: maas-watcher}}
  template:
    metadata: {labels: {app.kubernetes.io/name: maas-watcher}}
    spec:
      containers:
        - name: service
          command: [muster-maas-watcher]
          envFrom: [{secretRef: {name: maas-watcher-user}}]
      volumes:
        - {name: settings, secret: {secretName: maas-watcher-settings, optional: true, defaultMode: 0440}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kvm-provisioner}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: kvm-provisioner}}
  template:
    metadata: {labels: {app.kubernetes.io/name: kvm-provisioner}}
    spec:
      containers:
        - name: service
          command: [muster-kvm-provisioner]
          envFrom: [{secretRef: {name: kvm-provisioner-user}}]
      volumes:
        - {name: settings, secret: {secretName: kvm-provisioner-settings, optional: true, defaultMode: 0440}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: salt-bridge}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: salt-bridge}}
  template:
    metadata: {labels: {app.kubernetes.io/name: salt-bridge}}
    spec:
      containers:
        - name: service
          command: [muster-salt-bridge]
          envFrom: [{secretRef: {name: salt-bridge-user}}]
      volumes:
        - {name: settings, secret: {secretName: salt-bridge-settings, optional: true, defaultMode: 0440}}
---
# It has no rights until you bind a role to it.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kube-watcher}
automountServiceAccountToken: true
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kube-watcher}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: kube-watcher}}
  template:
    metadata: {labels: {app.kubernetes.io/name: kube-watcher}}
    spec:
      serviceAccountName: kube-watcher
      containers:
        - name: service
          command: [muster-kube-watcher]
          envFrom: [{secretRef: {name: kube-watcher-user}}]
      volumes:
        - {name: settings, secret: {secretName: kube-watcher-settings, optional: true, defaultMode: 0440}}
---
# The claim `model` is yours to make, and to fill.
apiVersion: apps/v1
kind: Deployment
metadata: {name: reclass}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app.kubernetes.io/name: reclass}}
  template:
    metadata: {labels: {app.kubernetes.io/name: reclass}}
    spec:
      containers:
        - name: service
          command: [muster-reclass]
          envFrom: [{secretRef: {name: reclass-user}}]
          env: [{name: MUSTER_MODEL, value: /srv/model}]
          volumeMounts: [{name: model, mountPath: /srv/model}]
      volumes:
        - {name: settings, secret: {secretName: reclass-settings, optional: true, defaultMode: 0440}}
        - {name: model, persistentVolumeClaim: {claimName: model}}
