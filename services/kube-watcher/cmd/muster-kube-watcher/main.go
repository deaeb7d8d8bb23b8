// Command muster-kube-watcher runs the kube-watcher service as a process of its own.
package main

import (
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services"
	kubewatcher "github.com/muster-fleet/muster/services/kube-watcher"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

func main() { worker.Main(spec.Worker, kubewatcher.Serve, services.Catalog()...) }
