#!/usr/bin/env bash
# Builds nats-server and the nats CLI into $TOOLS/bin.
set -euo pipefail

export GOBIN=${TOOLS:?set TOOLS to the directory for the tools}/bin GOWORK=off CGO_ENABLED=0
go install github.com/nats-io/nats-server/v2@v2.15.3
go install github.com/nats-io/natscli/nats@v0.5.0
