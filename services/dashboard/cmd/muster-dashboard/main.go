// Command muster-dashboard runs the dashboard service as a separate process.
package main

import (
	"github.com/muster-fleet/muster/internal/service/daemon"
	"github.com/muster-fleet/muster/services"
	"github.com/muster-fleet/muster/services/dashboard"
)

func main() { daemon.Program{Name: "dashboard", Catalog: services.Catalog()}.Main(dashboard.Serve) }
