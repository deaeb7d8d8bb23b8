// Command muster-port-prober runs the port-prober service as a separate process.
package main

import (
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services"
	portprober "github.com/muster-fleet/muster/services/port-prober"
	"github.com/muster-fleet/muster/services/port-prober/spec"
)

func main() { worker.Main(spec.Worker, portprober.Serve, services.Catalog()...) }
