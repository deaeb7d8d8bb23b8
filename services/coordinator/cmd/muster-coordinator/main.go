// Command muster-coordinator runs the coordinator as a process of its own.
package main

import (
	"github.com/muster-fleet/muster/internal/service/daemon"
	"github.com/muster-fleet/muster/services"
	"github.com/muster-fleet/muster/services/coordinator"
)

func main() { daemon.Program{Name: "coordinator", Catalog: services.Catalog()}.Main(coordinator.Serve) }
