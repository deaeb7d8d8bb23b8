// Package services lists the workers that are built into muster.
package services

import (
	"github.com/muster-fleet/muster/pkg/action"
	ansiblespec "github.com/muster-fleet/muster/services/ansible-bridge/spec"
	kubespec "github.com/muster-fleet/muster/services/kube-watcher/spec"
	vmspec "github.com/muster-fleet/muster/services/kvm-provisioner/spec"
	maasspec "github.com/muster-fleet/muster/services/maas-watcher/spec"
	portspec "github.com/muster-fleet/muster/services/port-prober/spec"
	modelspec "github.com/muster-fleet/muster/services/reclass/spec"
	saltspec "github.com/muster-fleet/muster/services/salt-bridge/spec"
	sshspec "github.com/muster-fleet/muster/services/ssh-runner/spec"
)

// Catalog returns the built-in workers' declarations, in the order of the reference pages.
// After adding a worker, run `make reference`.
func Catalog() action.Catalog {
	return action.Catalog{
		maasspec.Worker,
		vmspec.Worker,
		saltspec.Worker,
		modelspec.Worker,
		kubespec.Worker,
		portspec.Worker,
		sshspec.Worker,
		ansiblespec.Worker,
	}
}
