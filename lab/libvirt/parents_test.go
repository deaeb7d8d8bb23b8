package libvirt_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/virtlab"
	"github.com/muster-fleet/muster/pkg/api"
)

// stage runs a plan with one stage, and returns each target's result. params and targets are in the plan's YAML syntax.
func stage(sh *musterlab.Shell, action, params, targets string, flags ...string) map[string]api.Result {
	const form = "targets: {all: [%s]}\nstages: [{name: stage, action: %s, targets: all, with: {%s}}]"
	report, _ := sh.Report(append([]string{"run", sh.File(fmt.Sprintf(form, targets, action, params))}, flags...)...)
	results := map[string]api.Result{}
	for _, row := range musterlab.Rows(report) {
		results[row.Name] = api.Result{Status: row.Status, Reason: row.Reason, Message: row.Message}
	}
	return results
}

func on(parent, name string) string { return fmt.Sprintf("{name: %q, parent: %s},", name, parent) }

const small = "memory: 16MiB"

// Both daemons see the pool as a plain directory, as they would on an NFS mount.
func TestTwoHypervisorsWithOnePool(t *testing.T) {
	t.Parallel()
	kvm01, kvm02 := virtlab.Start(t), virtlab.Start(t)
	pool, sockets := kvm01.Directory(), kvm01.Directory()
	for name, lab := range map[string]*virtlab.Lab{"kvm01": kvm01, "kvm02": kvm02} {
		lab.AddPool("shared", pool)
		require.NoError(t, os.Symlink(lab.Socket(), filepath.Join(sockets, name)))
	}
	uri := "MUSTER_LIBVIRT_URI=qemu:///system?socket=" + filepath.Join(sockets, "{host}")
	shared, separate := musterlab.NewShell(t, uri, "MUSTER_LIBVIRT_POOL=shared"), musterlab.NewShell(t, uri)
	disk := filepath.Join(pool, "muster.db.system.qcow2")
	volumesOf := func(t *testing.T, name string) []string {
		files, err := filepath.Glob(filepath.Join(pool, "muster."+name+".*"))
		require.NoError(t, err)
		return files
	}
	succeeded(t, stage(shared, "vm.present", small, on("kvm01", "db"))["db"])

	t.Run("no twin is made, and a dead hypervisor holds nobody up", func(t *testing.T) {
		targets := on("kvm02", "db") + on("kvm01", "web") + on("dead", "lost")
		results := stage(separate, "vm.present", small, targets, "--limit", "db,web")
		failed(t, results["db"], "mismatch", "the VM already exists on kvm01, but its parent is kvm02")
		succeeded(t, results["web"])

		listed := separate.With("MUSTER_LIBVIRT_HYPERVISORS=kvm01")
		failed(t, stage(listed, "vm.present", small, on("kvm02", "db"))["db"], "mismatch", "the VM already exists on kvm01")
		assert.Empty(t, kvm02.Counts())
		succeeded(t, stage(listed, "vm.present", small+", accept: [twin]", on("kvm02", "web"))["web"])
	})
	t.Run("the VMs of a stage get one build of an image", func(t *testing.T) {
		var requests atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = w.Write(build(byte(requests.Add(1))))
		}))
		defer server.Close()
		results := stage(separate, "vm.present", small+", image: "+server.URL, on("kvm01", "a")+on("kvm02", "b"))
		assert.ElementsMatch(t, []string{"", "bad_image"}, []string{results["a"].Reason, results["b"].Reason})
		assert.Contains(t, results["a"].Message+results["b"].Message, "the image has changed on its server")
	})
	t.Run("both use one image, and take up each other's VMs", func(t *testing.T) {
		params := small + ", image: " + serveImage(t, build(0))
		results := stage(shared, "vm.present", params, on("kvm01", "c")+on("kvm02", "d"))
		succeeded(t, results["c"])
		succeeded(t, results["d"])
		kvm02.PowerOff("d")
		kvm01.Define(kvm02.XML("d"))
		kvm02.Undefine("d")
		assert.Equal(t, "running on kvm01", stage(shared, "vm.present", params, on("kvm01", "d"))["d"].Message)
	})
	t.Run("the disks of a VM on the other hypervisor stay", func(t *testing.T) {
		kvm01.PowerOff("db")
		failed(t, stage(shared, "vm.absent", "", on("kvm02", "db"))["db"], "volume_in_use", "may be on another hypervisor")
		require.FileExists(t, disk)
		failed(t, stage(shared, "vm.present", small, on("kvm02", "db"))["db"], "volume_in_use", "may have migrated")
	})
	t.Run("also if it has no claim, as in the first format, and its hypervisor is silent", func(t *testing.T) {
		require.NoError(t, os.Remove(filepath.Join(pool, "muster.db.defined")))
		for _, sh := range []*musterlab.Shell{shared, shared.With("MUSTER_LIBVIRT_HYPERVISORS=dead")} {
			failed(t, stage(sh, "vm.absent", "", on("kvm02", "db"))["db"], "volume_in_use", "may be on another hypervisor")
			require.FileExists(t, disk)
		}
	})
	t.Run("an unfinished VM is removed only where it was begun", func(t *testing.T) {
		const beyondQcow2 = ", disks: [{}, {name: data, size: 4096TiB}]"
		failed(t, stage(shared, "vm.present", small+beyondQcow2, on("kvm01", "half"))["half"], "hypervisor_refused", "too large")
		failed(t, stage(shared, "vm.absent", "", on("kvm02", "half"))["half"], "volume_in_use", "may be on another hypervisor")
		succeeded(t, stage(shared, "vm.absent", "", on("kvm01", "half"))["half"])
		assert.Empty(t, volumesOf(t, "half"))
	})
	// By default, virsh migrate leaves a VM running on its new hypervisor and still defined on the old one.
	t.Run("the disks of a VM that has migrated stay", func(t *testing.T) {
		kvm02.Define(kvm01.XML("db"))
		kvm02.PowerOn("db")
		failed(t, stage(shared, "vm.absent", "", on("kvm01", "db"))["db"], "volume_in_use", "is locked by a QEMU process")
		require.FileExists(t, disk)
		listed := shared.With("MUSTER_LIBVIRT_HYPERVISORS=kvm02")
		failed(t, stage(listed, "vm.present", small, on("kvm01", "db"))["db"], "mismatch", "the VM already exists on kvm02")

		kvm02.PowerOff("db")
		failed(t, stage(listed, "vm.absent", "", on("kvm01", "db"))["db"], "volume_in_use", "kvm02 has a domain of this name")
		succeeded(t, stage(shared, "vm.absent", "keep_volumes: true", on("kvm01", "db"))["db"])
		failed(t, stage(shared, "vm.absent", "", on("kvm01", "db"))["db"], "volume_in_use", "may be on another hypervisor")
		require.FileExists(t, disk)
		succeeded(t, stage(shared, "vm.absent", "", on("kvm02", "db"))["db"])
		assert.Empty(t, volumesOf(t, "db"))
	})
}

func TestOneDaemonForSeveralVMs(t *testing.T) {
	t.Parallel()
	lab := virtlab.Start(t)
	sh := shell(t, lab)

	t.Run("a second parent is refused", func(t *testing.T) {
		both := on("kvm01", "a") + on("kvm02", "b")
		failed(t, stage(sh, "vm.present", small, both)["b"], "invalid", "the plan has VMs on both kvm01 and kvm02")
		require.Empty(t, lab.Counts())

		succeeded(t, stage(sh, "vm.present", small, on("kvm01", "a"))["a"])
		for action, params := range map[string]string{"vm.present": small, "vm.wait": "", "vm.absent": ""} {
			failed(t, stage(sh, action, params, on("kvm02", "a"))["a"], "invalid",
				"whose VM a was created for the parent kvm01, not kvm02")
		}
		succeeded(t, stage(sh.With("MUSTER_LIBVIRT_SINGLE_HOST=true"), "vm.present", small, both)["b"])
	})
	// These guests never touch their memory, so this machine does not have to provide it.
	t.Run("VMs that fit only one at a time are refused", func(t *testing.T) {
		conn, err := dialer(t, lab.URI, waitTimeout)(t.Context(), kvm01)
		require.NoError(t, err)
		defer conn.Close()
		host, err := conn.Resources(t.Context(), lab.Pool)
		require.NoError(t, err)
		large, before := fmt.Sprintf("memory: %dMiB", host.MemoryMiB*6/10), lab.Volumes()
		for _, flags := range [][]string{{"--check"}, nil} {
			results := stage(sh, "vm.present", large, on("kvm01", "large[1:2]"), flags...)
			failed(t, results["large1"], "does_not_fit", "VMs need")
			failed(t, results["large2"], "does_not_fit", "VMs need")
		}
		require.Equal(t, before, lab.Volumes())

		succeeded(t, stage(sh, "vm.present", large, on("kvm01", "large1"))["large1"])
		failed(t, stage(sh, "vm.present", large, on("kvm01", "large2"))["large2"], "does_not_fit", "VMs need")
	})
}
