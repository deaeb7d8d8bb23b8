// Command muster-salt-bridge runs the salt-bridge service as a separate process.
package main

import (
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services"
	saltbridge "github.com/muster-fleet/muster/services/salt-bridge"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

func main() { worker.Main(spec.Worker, saltbridge.Serve, services.Catalog()...) }
