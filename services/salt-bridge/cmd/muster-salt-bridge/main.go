// Command muster-salt-bridge runs that service alone.
package main

import (
	"github.com/muster-fleet/muster/internal/service/daemon"
	saltbridge "github.com/muster-fleet/muster/services/salt-bridge"
)

func main() { daemon.Main("salt-bridge", saltbridge.Serve) }
