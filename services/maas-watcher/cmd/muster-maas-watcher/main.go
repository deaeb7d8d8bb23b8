// Command muster-maas-watcher runs that service alone.
package main

import (
	"github.com/muster-fleet/muster/internal/service/daemon"
	maaswatcher "github.com/muster-fleet/muster/services/maas-watcher"
)

func main() { daemon.Main("maas-watcher", maaswatcher.Serve) }
