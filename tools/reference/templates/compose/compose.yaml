# Three NATS servers and each service, on one machine. docs/reference/installing.md has the commands that prepare this directory.
# The containers run as OWNER, since only that user can read cluster/ and settings/.
name: muster

x-confined: &confined
  user: ${OWNER:?put OWNER=UID:GID into .env}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

# Docker would make a missing directory, for root.
x-existing: &existing {type: bind, bind: {create_host_path: false}}
x-read-only: &read-only {<<: *existing, read_only: true}
x-ca: &ca {<<: *read-only, source: ./cluster/ca.pem, target: /etc/nats/ca.pem}

x-nats: &nats
  <<: *confined
  image: nats:2.15-alpine
  working_dir: /etc/nats
  volumes:
    - {<<: *read-only, source: ./cluster/nats, target: /etc/nats}
    - {<<: *existing, source: ./store, target: /var/lib/nats}
  # After a write error, such as a full disk, a server stays out of the cluster until it is restarted. Docker does not
  # restart an unhealthy container, so the check stops that server. It uses nc because wget does not show an error's text.
  healthcheck:
    test:
      - CMD-SHELL
      - |
        printf 'GET /healthz HTTP/1.0\r\n\r\n' | nc 127.0.0.1 8222 | grep -E 'write error|JetStream not enabled' && kill 1
        wget -q -O /dev/null http://127.0.0.1:8222/healthz
    interval: 5s
    start_period: 1m

x-service: &service
  <<: *confined
  image: muster
  # Without this, Docker would ask a public registry for an image of that name.
  pull_policy: never
  depends_on: [nats-0, nats-1, nats-2]
  environment: &environment {NATS_CA: /etc/nats/ca.pem, MUSTER_METRICS: "127.0.0.1:9464"}
  volumes: [*ca]
  healthcheck: {test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9464/readyz"], interval: 10s, start_period: 1m}

services:
  nats-0: {<<: *nats, command: [nats-server, -c, nats-0.conf]}
  nats-1: {<<: *nats, command: [nats-server, -c, nats-1.conf]}
  nats-2: {<<: *nats, command: [nats-server, -c, nats-2.conf]}

  coordinator:
    <<: *service
    command: [muster-coordinator]
    env_file: cluster/users/coordinator.env
    volumes:
      - *ca
      - {<<: *read-only, source: ./settings/coordinator, target: /etc/muster}

  dashboard:
    <<: *service
    profiles: [dashboard]
    command: [muster-dashboard]
    env_file: cluster/users/dashboard.env
    volumes:
      - *ca
      - {<<: *read-only, source: ./settings/dashboard, target: /etc/muster}
    # Beyond the container's loopback it needs dashboard.password in its settings.
    environment: {<<: *environment, MUSTER_DASHBOARD_LISTEN: "0.0.0.0:4280"}
    ports: ["127.0.0.1:4280:4280"]

  notifier:
    <<: *service
    profiles: [notifier]
    command: [muster-notifier]
    env_file: cluster/users/notifier.env
    volumes:
      - *ca
      - {<<: *read-only, source: ./settings/notifier, target: /etc/muster}
{{- range .}}

  {{.Name}}:
    <<: *service
{{- if not .NeedsNoSettings}}
    profiles: [{{.Name}}]
{{- end}}
    command: [muster-{{.Name}}]
    env_file: cluster/users/{{.Name}}.env
    volumes:
      - *ca
      - {<<: *read-only, source: ./settings/{{.Name}}, target: /etc/muster}
{{- if .KeepsModel}}
      - {<<: *existing, source: "${MUSTER_MODEL:-/srv/salt/reclass}", target: /srv/model}
    environment: {<<: *environment, MUSTER_MODEL: /srv/model}
{{- end}}
{{- end}}

  # The command line, as the operator: docker compose run --rm -T muster run - <site.yaml
  muster:
    <<: *service
    profiles: [muster]
    entrypoint: [muster]
    env_file: cluster/users/operator.env
    tmpfs: [/tmp] # for rehearsals
    restart: "no"
    healthcheck: {disable: true}
