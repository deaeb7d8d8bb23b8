// Command muster-notifier runs the notifier service as a separate process.
package main

import (
	"github.com/muster-fleet/muster/internal/service/daemon"
	"github.com/muster-fleet/muster/services"
	"github.com/muster-fleet/muster/services/notifier"
)

func main() { daemon.Program{Name: notifier.Name, Catalog: services.Catalog()}.Main(notifier.Serve) }
