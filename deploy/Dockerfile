# One image for muster and every service. From the root of a clone, which gives it its version:
#   docker build -f deploy/Dockerfile -t muster .
FROM golang:1.26 AS build
WORKDIR /src
ENV GOWORK=off CGO_ENABLED=0
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN go build -trimpath -ldflags '-s -w' -o /programs/ ./cmd/... ./services/...

# The programs are static. BusyBox is here for its wget, since Docker has no HTTP probe of its own.
FROM busybox:1.37
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /programs/ /usr/bin/
RUN mkdir -p /etc/muster /var/lib/muster && chown 65532:65532 /var/lib/muster && chmod 700 /var/lib/muster
USER 65532:65532
# muster.yaml, .ssh and .kube are looked for here.
WORKDIR /etc/muster
ENV HOME=/etc/muster MUSTER_DATA=/var/lib/muster
CMD ["muster", "--help"]
