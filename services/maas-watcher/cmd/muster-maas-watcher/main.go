// Command muster-maas-watcher runs the maas-watcher service as a process of its own.
package main

import (
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services"
	maaswatcher "github.com/muster-fleet/muster/services/maas-watcher"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

func main() { worker.Main(spec.Worker, maaswatcher.Serve, services.Catalog()...) }
