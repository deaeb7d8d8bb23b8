// Command muster-port-prober runs that service alone.
package main

import (
	"github.com/muster-fleet/muster/internal/service/daemon"
	portprober "github.com/muster-fleet/muster/services/port-prober"
)

func main() { daemon.Main("port-prober", portprober.Serve) }
