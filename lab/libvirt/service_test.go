package libvirt_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/lab/virtlab"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	kvmprovisioner "github.com/muster-fleet/muster/services/kvm-provisioner"
	vmspec "github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

const (
	waitTimeout = 3 * time.Minute
	poll        = 100 * time.Millisecond
)

var once = virtlab.Count{Defined: 1, Started: 1}

type with = map[string]any

// Machine code for a boot sector.
const (
	// halt disables interrupts (cli) and runs hlt in a loop. The guest uses no CPU and never stops by itself.
	halt = "\xfa\xf4\xeb\xfd"
	// complain writes "no\n" to the serial port: mov dx, 0x3f8; then, for each byte, mov al and out.
	complain = "\xba\xf8\x03" + "\xb0n\xee" + "\xb0o\xee" + "\xb0\n\xee"
	// powerOff sets the sleep bit of ACPI's control register: mov dx, 0x604; mov ax, 0x2000; out.
	powerOff = "\xba\x04\x06\xb8\x00\x20\xef"
)

// bootDisk returns a raw disk with code in its boot sector.
func bootDisk(code string) []byte {
	disk := slices.Repeat([]byte("muster.."), 1<<20)
	copy(disk, code)
	copy(disk[510:], "\x55\xaa")
	return disk
}

func serveImage(t *testing.T, image []byte) (url string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(image) }))
	t.Cleanup(server.Close)
	return server.URL
}

type site struct {
	*bustest.Bus
	*virtlab.Lab
}

func start(t *testing.T) site {
	s := site{bustest.Start(t), virtlab.Start(t)}
	s.Clock = clockwork.NewRealClock()
	return s
}

func (s site) serve(cfg kvmprovisioner.Config) {
	cfg.Worker, cfg.URI, cfg.Pool = s.Worker(), s.URI, s.Pool
	s.Go(func(ctx context.Context) error { return kvmprovisioner.Run(ctx, cfg) })
}

func try(a action.Action, name string, params with) bustest.Try {
	return bustest.Try{Action: a, Target: name, Parent: "kvm01", With: params, Timeout: waitTimeout}
}

// vm returns a vm.present try for a small VM. Without an image, the VM's BIOS finds nothing to boot and waits forever.
func vm(name string, params with) bustest.Try {
	params["memory"] = "16MiB"
	return try(vmspec.Present.Action(), name, params)
}

func removal(name string, params with) bustest.Try {
	return try(vmspec.Absent.Action(), name, params)
}

func failed(t *testing.T, result api.Result, reason, message string) {
	t.Helper()
	assert.Equal(t, reason, result.Reason, result.Message)
	assert.Contains(t, result.Message, message)
}

func succeeded(t *testing.T, result api.Result) api.Result {
	t.Helper()
	require.Equal(t, api.Succeeded, result.Status, result.Message)
	return result
}

func TestManyAtOnceAndARestartOfLibvirtd(t *testing.T) {
	t.Parallel()
	s, image := start(t), serveImage(t, bootDisk(halt))
	s.serve(kvmprovisioner.Config{})
	tries, counts := []*bustest.Opened{}, map[string]virtlab.Count{}
	for i := range 8 {
		name, params := fmt.Sprint("vm", i), with{}
		if i%2 == 1 {
			params["image"] = image
		}
		tries, counts[name] = append(tries, s.Open(vm(name, params))), once
	}
	for _, opened := range tries {
		succeeded(t, opened.Result())
	}
	assert.Equal(t, counts, s.Counts())

	s.Restart()
	s.PowerOff("vm0")
	assert.Equal(t, "running", s.Fact(api.NounVM, api.WhatDown, "vm0").Previous)
	assert.Equal(t, with{"state": "running"}, succeeded(t, s.Do(vm("vm0", with{}))).Changes)
	assert.Equal(t, virtlab.Count{Defined: 1, Started: 2}, s.Counts()["vm0"])

	later := succeeded(t, s.Do(vm("later", with{"image": image})))
	assert.NotContains(t, later.Changes, "image", "the new daemon still knows that the image is whole")

	// libvirtd is still reconnecting to vm1, so it answers the request to destroy vm1 with "domain is not running".
	s.RestartSlowly("vm1")
	assert.Contains(t, succeeded(t, s.Do(removal("vm1", nil))).Changes, "domain")

	tries = []*bustest.Opened{s.Open(vm("last", with{"image": image, "minion": with{}}))}
	for name := range s.Counts() {
		if name != "last" {
			tries = append(tries, s.Open(removal(name, nil)))
		}
	}
	for _, opened := range tries {
		succeeded(t, opened.Result())
	}
	assert.Regexp(t, `^(muster-image\S+ ){2}(muster\.last\S+ ?){4}$`, strings.Join(s.Volumes(), " "))
}

func TestOneHypervisor(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.serve(kvmprovisioner.Config{})
	fails := func(t *testing.T, try bustest.Try, reason, message string) { failed(t, s.Do(try), reason, message) }

	t.Run("what does not fit is refused before any write", func(t *testing.T) {
		misfit := vm("large", with{
			"cpu": 1024, "cpuset": "9999", "machine": "vax", "image": s.ImageURL,
			"nics": []with{{"bridge": "br0"}, {"bridge": "br-none"}, {"network": "none"}},
		})
		misfit.With["memory"] = "1000TiB"
		result := s.Do(misfit)
		assert.Equal(t, "does_not_fit", result.Reason)
		assert.Regexp(t, `^kvm01 has \d+ CPUs, not 1024; \w+ of memory, not 1024000GiB; no CPU 9999 for the cpuset; `+
			`no machine type vax; no bridge br-none; no active network none `, result.Message)
		assert.Empty(t, s.Volumes())
	})
	t.Run("names stay text or are refused", func(t *testing.T) {
		const name = "a:b@c+d" // a plan allows no other punctuation in a name
		fails(t, vm("rack/outside", with{}), api.ReasonInvalid, "no /")
		hostile := vm(name, with{"cloud_init": with{}})
		succeeded(t, s.Do(hostile))
		domain, err := s.Definition(name)
		require.NoError(t, err)
		assert.Equal(t, name, domain.Name)
		assert.Equal(t, api.Result{Status: api.Succeeded, Message: "running on kvm01"}, s.Do(hostile))
		succeeded(t, s.Do(removal(name, nil)))
		assert.Empty(t, s.Volumes())
	})
	t.Run("other hardware starts and shows no drift", func(t *testing.T) {
		fitted := vm("fitted", with{
			"machine": "pc", "cpu_mode": "maximum", "rng": with{"backend": "/dev/random", "bytes": 1234}, "vnc": true,
			"loader": "/usr/share/seabios/bios-256k.bin", "autostart": false,
			"disks": []with{
				{"bus": "ide"},
				{"name": "b", "size": "1GB", "bus": "scsi", "format": "raw"},
				{"name": "c", "size": "1G", "bus": "sata"},
			},
		})
		assert.Equal(t, "running on kvm01", succeeded(t, s.Do(fitted)).Message)
	})
	t.Run("a failure is in libvirt's words", func(t *testing.T) {
		fails(t, vm("adrift", with{"nics": []with{{"bridge": "br-none"}}, "check_fit": false}),
			"start_failed", "'br-none': No such device")
	})
	t.Run("a guest that does not stay up is reported with its console, if the stage asks", func(t *testing.T) {
		// The result is ignored, because the guest may or may not have powered off by the time vm.present checks it.
		s.Do(vm("quitter", with{"image": serveImage(t, bootDisk(complain+powerOff+halt))}))
		succeeded(t, s.Do(try(vmspec.Wait.Action(), "quitter", with{"state": "stopped"})))
		late := try(vmspec.Wait.Action(), "quitter", nil)
		late.Timeout = -time.Minute
		fails(t, late, api.ReasonTimeout, "on kvm01 (its console is in the volume muster.quitter.console.log) after 1m")
		late.With = with{"show_console": true}
		fails(t, late, api.ReasonTimeout, "still stopped on kvm01 (its console ends: no) after 1m")
	})
}
