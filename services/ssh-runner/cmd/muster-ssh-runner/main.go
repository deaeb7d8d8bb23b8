// Command muster-ssh-runner runs the ssh-runner service as a separate process.
package main

import (
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services"
	sshrunner "github.com/muster-fleet/muster/services/ssh-runner"
	"github.com/muster-fleet/muster/services/ssh-runner/spec"
)

func main() { worker.Main(spec.Worker, sshrunner.ServeConfigured, services.Catalog()...) }
