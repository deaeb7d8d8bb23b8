# Merged into each Deployment of services.yaml.
apiVersion: apps/v1
kind: Deployment
metadata: {name: each}
spec:
  template:
    spec:
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: service
          image: muster
          env:
            - {name: NATS_CA, value: /etc/nats/ca.pem}
            - {name: MUSTER_METRICS, value: ":9464"}
          ports: [{name: metrics, containerPort: 9464}]
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 6}
          resources: {requests: {cpu: 50m, memory: 64Mi}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/muster, readOnly: true}
            - {name: ca, mountPath: /etc/nats, readOnly: true}
      volumes:
        - {name: ca, configMap: {name: nats-ca}}
