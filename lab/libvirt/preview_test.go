package libvirt_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/virtlab"
)

func TestMistakesAreCaughtBeforeAnythingChanges(t *testing.T) {
	t.Parallel()
	lab, image := virtlab.Start(t), serveImage(t, bootDisk(halt))
	var requests atomic.Int32
	missing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		http.NotFound(w, r)
	}))
	t.Cleanup(missing.Close)
	sh := shell(t, lab)
	plan := func(vm, before, params, after string) string {
		return sh.File(fmt.Sprintf("max_fail_percentage: 0\ntargets: {vms: [{name: %s, parent: kvm01, address: 127.0.0.1}]}\n"+
			"stages: [%s {name: make, action: vm.present, targets: vms, with: {%s}}, %s]", vm, before, params, after))
	}
	const remove = "{name: remove, action: vm.absent, targets: vms},"
	good, gone := fmt.Sprintf("memory: 16MiB, image: %q", image), fmt.Sprintf("memory: 16MiB, image: %q", missing.URL)
	run(t, sh, plan("web", "", good, ""))
	volumes := lab.Volumes()
	refused := func(work, reason, message string, args ...string) {
		t.Helper()
		report, code := sh.Report(append([]string{"run"}, args...)...)
		assert.Equal(t, 1, code)
		failed(t, musterlab.Rows(report)[work].Result, reason, message)
	}

	refused("make new20", "bad_image", "404 Not Found", plan(`"new[1:20]"`, "", gone, ""),
		"--check", "--set", "max_fail_percentage=100")
	assert.EqualValues(t, 1, requests.Load(), "the VMs of a stage share one request")
	refused("make new", "no_image", "stage ssh", "--check",
		plan("new", "", "memory: 16MiB", "{name: ssh, action: port.wait, targets: vms, with: {port: 1}}"))
	for _, flags := range [][]string{{"--check"}, nil} {
		const stays = "the VM stays, because stage make could not make it again: "
		refused("remove web", "does_not_fit", stays+"kvm01 has", append(flags, plan("web", remove, "memory: 1000TiB", ""))...)
		refused("remove web", "bad_image", stays+"cannot use the image", append(flags, plan("web", remove, gone, ""))...)
	}

	replace := plan("web", remove, good+", cpu: 2", "")
	report, code := sh.Report("run", replace, "--check")
	assert.Zero(t, code)
	assert.Zero(t, report.Unchecked)
	assert.Equal(t, "2 vCPU, 16MiB on kvm01", musterlab.Rows(report)["make web"].Changes["domain"])
	require.Equal(t, volumes, lab.Volumes())
	require.Equal(t, map[string]virtlab.Count{"web": once}, lab.Counts())
	assert.False(t, run(t, sh, plan("web", "", good, ""))["make web"].Changed, "the old VM is still running")

	run(t, sh, replace)
	domain, err := lab.Definition("web")
	require.NoError(t, err)
	assert.EqualValues(t, 2, domain.VCPU.Value)
}
