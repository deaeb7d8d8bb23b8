// Command muster-kvm-provisioner runs that service alone.
package main

import (
	"github.com/muster-fleet/muster/internal/service/daemon"
	kvmprovisioner "github.com/muster-fleet/muster/services/kvm-provisioner"
)

func main() { daemon.Main("kvm-provisioner", kvmprovisioner.Serve) }
