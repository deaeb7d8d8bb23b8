// Command muster-kvm-provisioner runs the kvm-provisioner worker as a process of its own.
package main

import (
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services"
	kvmprovisioner "github.com/muster-fleet/muster/services/kvm-provisioner"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

func main() { worker.Main(spec.Worker, kvmprovisioner.Serve, services.Catalog()...) }
