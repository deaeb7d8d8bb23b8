// Command muster-kvm-provisioner runs that service alone.
package main

import (
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services"
	kvmprovisioner "github.com/muster-fleet/muster/services/kvm-provisioner"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

func main() { worker.Main(spec.Worker, kvmprovisioner.Serve, services.Catalog()...) }
