apiVersion: v1
kind: Service
metadata: {name: nats}
spec:
  clusterIP: None
  # The servers must find one another before any of them is ready.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: nats}
  ports:
    - {name: client, port: 4222}
    - {name: route, port: 6222}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: nats}
spec:
  serviceName: nats
  replicas: 3
  podManagementPolicy: Parallel
  selector: {matchLabels: {app.kubernetes.io/name: nats}}
  template:
    metadata: {labels: {app.kubernetes.io/name: nats}}
    spec:
      enableServiceLinks: false
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector: {matchLabels: {app.kubernetes.io/name: nats}}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: nats
          image: nats:2.15-alpine
          workingDir: /etc/nats
          command: [nats-server, -c, $(POD).conf]
          env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
          ports:
            - {name: client, containerPort: 4222}
            - {name: route, containerPort: 6222}
          # The monitor port is on loopback, out of the kubelet's reach. A rollout goes on to the next server once this
          # one has caught up with every stream. One that only lacks a quorum is not restarted. One that has had a write
          # error, such as a full disk, is restarted, since nothing else brings it back. wget does not show an error's text.
          readinessProbe:
            exec: {command: [wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]}
            timeoutSeconds: 5
          livenessProbe:
            exec: &alive
              command:
                - sh
                - -c
                - |
                  wget -q -O /dev/null 'http://127.0.0.1:8222/healthz?js-enabled-only=true' &&
                  ! printf 'GET /healthz HTTP/1.0\r\n\r\n' | nc 127.0.0.1 8222 | grep 'write error'
            timeoutSeconds: 5
          startupProbe: {exec: *alive, timeoutSeconds: 5, failureThreshold: 90}
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: store, mountPath: /var/lib/nats}
      volumes:
        - {name: config, secret: {secretName: nats, defaultMode: 0440}}
  volumeClaimTemplates:
    - metadata: {name: store}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: nats}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app.kubernetes.io/name: nats}}
