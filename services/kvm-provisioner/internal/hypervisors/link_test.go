package hypervisors

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

func TestNamesWithoutADomainOrATryDoNotPileUp(t *testing.T) {
	l := newLink(New(worker.New(bustest.Start(t).Worker(), spec.Wait.Service), Config{}), hypervisor.Host{})
	l.published["ctl01"] = hypervisor.Running
	l.addTarget("ctl01", "kvm01")
	for i := range 1000 {
		l.addTarget(fmt.Sprint("vm", i), "kvm01")
	}
	assert.Less(t, len(l.parentNames), 2*pruneSlack)
	assert.Equal(t, "kvm01", l.parentNames["ctl01"])
}
