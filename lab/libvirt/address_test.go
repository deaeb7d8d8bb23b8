package libvirt_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/lab/virtlab"
)

const (
	leasePlan = `
targets: {guests: [{name: web, parent: kvm01}]}
stages:
  - {name: gone, action: vm.absent, targets: guests}
  - name: vms
    action: vm.present
    targets: guests
    with: {memory: 128MiB, image: %q, nics: [{%s}], learn_address: true}`
	bannerPlan = `
targets: {guests: [{name: web, address: 127.0.0.1}]}
stages: [{name: ssh, action: port.wait, targets: guests, timeout: 1m, with: {port: %d, search_regex: "^SSH-"}}]`
)

// The second VM has the first one's MAC address, and libvirt still lists the first one's lease.
func TestAVMThatIsMadeAgainIsFoundAtItsNewLease(t *testing.T) {
	t.Parallel()
	lab := virtlab.Start(t)
	lab.AddDHCPNetwork("leased")
	sh := shell(t, lab)
	first := run(t, sh, sh.File(fmt.Sprintf(leasePlan, lab.ImageURL, "network: leased")))["vms web"].Address
	second := run(t, sh, sh.File(fmt.Sprintf(leasePlan, lab.ImageURL, "bridge: virbr0")))["vms web"].Address
	assert.Regexp(t, `^192\.0\.2\.\d+$`, first)
	assert.NotEqual(t, first, second)
	run(t, sh, sh.File(fmt.Sprintf(bannerPlan, lab.SSHPortAt(second))))
}
