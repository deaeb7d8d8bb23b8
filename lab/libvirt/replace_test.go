package libvirt_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/virtlab"
	"github.com/muster-fleet/muster/pkg/api"
)

func serveRanges(t *testing.T, image []byte) (url string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Unix(1, 0), bytes.NewReader(image))
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestAVMStaysIfItsReplacementCouldNotStart(t *testing.T) {
	t.Parallel()
	lab, dir := virtlab.Start(t), t.TempDir()
	sh := shell(t, lab).With("MUSTER_SECRETS=" + dir)
	const targets, create = "max_fail_percentage: 0\ntargets: {vms: [{name: web, parent: kvm01}]}\n",
		"{name: make, action: vm.present, targets: vms, with: {memory: 16MiB, %s}}"
	replace := func(params string) string {
		return sh.File(fmt.Sprintf(targets+"stages: [{name: remove, action: vm.absent, targets: vms}, "+create+"]", params))
	}
	run(t, sh, replace(""))
	volumes := lab.Volumes()

	qcow2 := read(t, lab.CloudImage)
	require.Equal(t, "QFI\xfb", string(qcow2[:4]))
	cutQcow2, cutRaw := qcow2[:len(qcow2)/2], make([]byte, 8192)
	cutRaw[446+4] = 0x83 // one partition, of 1MiB
	binary.LittleEndian.PutUint32(cutRaw[446+12:], 2048)
	copy(cutRaw[510:], "\x55\xaa")
	image := func(url string) string { return fmt.Sprintf("image: %q", url) }
	stays := func(params, reason, message string, flags ...string) {
		t.Helper()
		report, code := sh.Report(append([]string{"run", replace(params)}, flags...)...)
		assert.Equal(t, 1, code, params)
		failed(t, musterlab.Rows(report)["remove web"].Result, reason, message)
	}
	for params, want := range map[string][2]string{
		"machine: q35, disks: [{bus: ide}]":                    {"does_not_fit", "no disk bus ide for the machine type pc-q35"},
		"firmware: efi, disks: [{bus: ide}], check_fit: false": {"does_not_fit", "no disk bus ide"},
		"firmware: efi, loader: /usr/share/OVMF/nope.fd":       {"does_not_fit", "no loader /usr/share/OVMF/nope.fd"},
		"loader: /usr/share/nope/bios.bin":                     {"does_not_fit", "no loader /usr/share/nope/bios.bin"},
		"cpu_mode: host-passthrough":                           {"does_not_fit", "no CPU mode host-passthrough without KVM"},
		"cloud_init: {user_data: {secret: nope}}":              {"invalid", `secret "nope"`},
		image(serveRanges(t, cutRaw)):                          {"bad_image", "truncated"},
		image(serveRanges(t, cutQcow2)):                        {"bad_image", "truncated"},
	} {
		stays(params, want[0], want[1], "--check")
		stays(params, want[0], want[1])
	}

	isUnchecked := func(params, message string) {
		t.Helper()
		report, code := sh.Report("run", replace(params), "--check")
		assert.Zero(t, code)
		failed(t, musterlab.Rows(report)["make web"].Result, api.ReasonUnchecked, message)
	}
	withoutRanges := image(serveImage(t, cutQcow2))
	isUnchecked(withoutRanges, "only a download can show that the file is whole")
	stays(withoutRanges, "bad_image", "truncated")
	wrongSum := image(serveRanges(t, qcow2)) + ", checksum: " + strings.Repeat("a", 64)
	isUnchecked(wrongSum, "checksum")
	stays(wrongSum, "bad_image", "checksum")
	isUnchecked("firmware: efi, loader: /usr/share/OVMF/OVMF_CODE_4M.snakeoil.fd", "template for its UEFI variables")
	isUnchecked("nics: [{bridge: ovs0, virtualport: openvswitch}]", "whether the bridge ovs0 exists")
	require.Equal(t, map[string]virtlab.Count{"web": once}, lab.Counts())
	require.Equal(t, volumes, lab.Volumes())
	assert.Equal(t, []string{lab.Pool}, lab.Pools())

	good := replace(image(serveRanges(t, qcow2)) + ", loader: /usr/share/seabios/bios-256k.bin, disks: [{bus: ide}]")
	report, code := sh.Report("run", good, "--check")
	assert.Zero(t, code+report.Unchecked)
	rows := run(t, sh, good)
	assert.Equal(t, "fetched", rows["remove web"].Changes["image"])
	assert.NotContains(t, rows["make web"].Changes, "image")
}

func TestTwoStagesMayNotTakeOneAddressFromAFile(t *testing.T) {
	t.Parallel()
	lab, dir := virtlab.Start(t), t.TempDir()
	sh, plan := shell(t, lab), filepath.Join(dir, "plan.yaml")
	const stage = "- {name: %s, action: vm.present, targets: %[1]s, " +
		"with: {memory: 16MiB, cloud_init: {network_config: {file: net.yaml}}}}\n"
	for name, text := range map[string]string{
		"net.yaml": "{version: 2, ethernets: {eth0: {addresses: [192.0.2.5/24]}}}",
		"plan.yaml": "targets: {a: [{name: a, parent: kvm01}], b: [{name: b, parent: kvm01}]}\nstages:\n" +
			fmt.Sprintf(stage, "a") + fmt.Sprintf(stage, "b"),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	for _, args := range [][]string{{"run", plan, "--check"}, {"run", plan}} {
		report, code := sh.Report(args...)
		assert.Equal(t, 1, code)
		failed(t, musterlab.Rows(report)["a a"].Result, "invalid", "the same address as b in stage b")
	}
	assert.Empty(t, lab.Counts())
}

// The guests never touch their memory, so the large VM costs this machine nothing.
func TestAVMGrowsOnlyAfterAnotherHasShrunk(t *testing.T) {
	t.Parallel()
	lab := virtlab.Start(t)
	sh := shell(t, lab)
	var host syscall.Sysinfo_t
	require.NoError(t, syscall.Sysinfo(&host))
	plan := func(large, order string) string {
		return sh.File(fmt.Sprintf(`
targets:
  %[1]s: [{name: %[1]s, parent: kvm01, with: {make: {memory: %[2]dMiB}}}]
  %[3]s: [{name: %[3]s, parent: kvm01}]
stages:
  - name: roll
    targets: %[4]s
    max_unavailable: 1
    stages: [{name: remove, action: vm.absent}, {name: make, action: vm.present, with: {memory: 16MiB}}]`,
			large, host.Totalram*uint64(host.Unit)>>20*55/100, map[string]string{"a": "b", "b": "a"}[large], order))
	}
	run(t, sh, plan("a", "[a, b]"))
	for _, flags := range [][]string{{"--check"}, nil} {
		report, _ := sh.Report(append([]string{"run", plan("b", "[b, a]")}, flags...)...)
		failed(t, musterlab.Rows(report)["remove b"].Result, "does_not_fit", "list the VMs that free memory first")
	}
	assert.Equal(t, once, lab.Counts()["b"])
	report, code := sh.Report("run", plan("b", "[a, b]"), "--check")
	assert.Zero(t, code+report.Unchecked)
	run(t, sh, plan("b", "[a, b]"))
}
