// Command muster-kube-watcher runs that service alone.
package main

import (
	"github.com/muster-fleet/muster/internal/service/daemon"
	kubewatcher "github.com/muster-fleet/muster/services/kube-watcher"
)

func main() { daemon.Main("kube-watcher", kubewatcher.Serve) }
