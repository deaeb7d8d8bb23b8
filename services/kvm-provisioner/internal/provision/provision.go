// Package provision implements the actions vm.present, vm.wait and vm.absent.
//
// A VM is created in this order: images, disks, cloud-init disk, definition, autostart, start. It is removed in the
// reverse order. A domain is therefore defined only while its disks are complete, and an action that was interrupted
// can continue from the state that it finds.
package provision

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/hypervisors"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/image"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/seed"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// How often an action polls the hypervisor. Polling is only a fallback, because libvirt's events wake the try.
const (
	changeInterval = 10 * time.Second
	waitInterval   = time.Minute
)

// Config configures a Provisioner.
type Config struct {
	Hypervisors hypervisors.Config
	// SingleHost allows a plan to name several hypervisors even if they all lead to the same libvirtd
	// (Hypervisors.OneDaemon).
	SingleHost bool
	// Pool is the storage pool for images and disks.
	Pool string
	// HTTPClient downloads images. Its CheckRedirect is replaced.
	HTTPClient *http.Client
	// NewKey generates the key of a Salt minion.
	NewKey func() (seed.Key, error)
	// Resolves tells whether a VM's name has an address in DNS.
	Resolves func(ctx context.Context, name string) bool
	// AdjustReplacement, if set, changes the parameters of a later vm.present before vm.absent judges them. Set it if the
	// wrapper that is passed to Register changes them too.
	AdjustReplacement func(spec.PresentParams) spec.PresentParams
}

// Provisioner creates, waits for and removes VMs.
type Provisioner struct {
	Config
	worker      *worker.Worker
	connections *hypervisors.Manager
	images      *image.Fetcher
	// starting tracks the VMs that are being started on each libvirtd. It maps a daemonKey to a *startingVMs.
	starting sync.Map
}

// New returns a Provisioner for a worker. Call Register before running the worker.
func New(w *worker.Worker, cfg Config) *Provisioner {
	return &Provisioner{
		Config: cfg, worker: w, connections: hypervisors.New(w, cfg.Hypervisors),
		images: image.NewFetcher(withAllowedRedirects(w, *cfg.HTTPClient), *w.Log()),
	}
}

// Register adds the vm.* actions, the background goroutines and the check for `muster doctor` to the worker. The
// argument present handles vm.present, and is either p.Present or a wrapper around p.Present.
func (p *Provisioner) Register(present worker.Func[spec.PresentParams]) {
	w := p.worker
	w.Doctor(func(ctx context.Context) (string, error) { return p.connections.Diagnose(ctx, p.Pool) })
	w.Watch(p.connections.Run)
	w.Watch(p.images.Run)
	worker.Handle(w, spec.Present, changeInterval, withAllowedImages(w, present))
	worker.Handle(w, spec.Absent, changeInterval, p.Absent)
	worker.Handle(w, spec.Wait, waitInterval, p.Wait)
}

// vm is a task's VM together with the connection to its hypervisor. It lasts for one call of an action.
type vm struct {
	*Provisioner
	task       *worker.Task
	conn       hypervisor.Conn
	name, host string
}

// withVM connects to a task's hypervisor, and calls fn. If the hypervisor refuses any request, the try fails.
func (p *Provisioner) withVM(ctx context.Context, t *worker.Task, fn func(vm) error) error {
	if t.Parent == "" {
		return worker.Fail(api.ReasonInvalid, "the VM has no parent; set the target's parent to its hypervisor")
	}
	if strings.Contains(t.Target, "/") || len(t.Target) > maxName {
		return worker.Fail(api.ReasonInvalid, "a VM's name may have at most %d characters, and no /; rename the target", maxName)
	}
	conn, err := p.connections.Connect(ctx, t)
	if err != nil {
		return failIfRefused(t.Parent, fmt.Errorf("connect to %s: %w", t.Parent, err))
	}
	v := vm{Provisioner: p, task: t, conn: conn, name: t.Target, host: t.Parent}
	if err := v.checkOneParent(ctx); err != nil {
		return failIfRefused(t.Parent, err)
	}
	return failIfRefused(t.Parent, fn(v))
}

func failIfRefused(host string, err error) error {
	if refusal, ok := errors.AsType[*hypervisor.Refusal](err); ok {
		return worker.Fail(spec.ReasonRefused, "%s: %s", host, refusal.Message)
	}
	return err
}
