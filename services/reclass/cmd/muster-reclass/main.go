// Command muster-reclass runs that service alone.
package main

import (
	"github.com/muster-fleet/muster/internal/service/daemon"
	"github.com/muster-fleet/muster/services/reclass"
)

func main() { daemon.Main("reclass", reclass.Serve) }
