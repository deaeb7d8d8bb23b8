// Command muster-ansible-bridge runs the ansible-bridge service as a separate process.
package main

import (
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services"
	ansiblebridge "github.com/muster-fleet/muster/services/ansible-bridge"
	"github.com/muster-fleet/muster/services/ansible-bridge/spec"
)

func main() { worker.Main(spec.Worker, ansiblebridge.Serve, services.Catalog()...) }
