// Command muster-reclass runs the reclass service as a process of its own.
package main

import (
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services"
	"github.com/muster-fleet/muster/services/reclass"
	"github.com/muster-fleet/muster/services/reclass/spec"
)

func main() { worker.Main(spec.Worker, reclass.Serve, services.Catalog()...) }
