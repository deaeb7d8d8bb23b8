// Package kvmprovisioner serves vm.present, vm.wait and vm.absent through libvirt, and publishes vm.up and vm.down for
// every domain of the hypervisors that it watches.
package kvmprovisioner

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/muster-fleet/muster/pkg/action"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/backend/hypervisor/libvirt"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/fleet"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/image"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/provision"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/seed"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// How often a try looks by itself. That is a fallback, since libvirt's events wake it.
const (
	changeInterval = 10 * time.Second
	waitInterval   = time.Minute
)

// Config configures the service. It needs either URI or Dial.
type Config struct {
	Worker worker.Config
	spec.Settings
	// Dial, if set, replaces libvirt, and URI is not used.
	Dial hypervisor.Dialer
	// HTTPClient fetches images. It defaults to http.DefaultClient. Its CheckRedirect is not used.
	HTTPClient *http.Client
	// Rehearsal is for simulated hypervisors and images. Checksums are passed over, and one key serves every minion.
	Rehearsal bool
}

// Serve is Run with the settings that w holds.
func Serve(ctx context.Context, w worker.Config) error {
	settings, err := action.ReadSettings[spec.Settings](w.Settings)
	if err != nil {
		return err
	}
	return Run(ctx, Config{Worker: w, Settings: settings})
}

// Run serves until ctx ends. It returns an error at once if the URI cannot be used.
func Run(ctx context.Context, cfg Config) error {
	w := worker.New(cfg.Worker, spec.Worker.Service)
	site := fleet.Config{Dial: cfg.Dial, Hosts: cfg.Hypervisors}
	if site.Dial == nil {
		var tcp libvirt.DialFunc
		if site.Single = !strings.Contains(cfg.URI, libvirt.HostVariable); !site.Single { // a plan says where to connect
			tcp = allow.Dial(w.Allow)
		}
		var err error
		if site.Dial, err = libvirt.NewDialer(cfg.URI, libvirt.DefaultPatience, tcp); err != nil {
			return fmt.Errorf("the libvirt URI: %w", err)
		}
	}
	p := &provision.Provisioner{
		Fleet:  fleet.New(w, site),
		Images: image.NewFetcher(withAllowedRedirects(w, *cmp.Or(cfg.HTTPClient, http.DefaultClient)), *w.Log()),
		Pool:   cmp.Or(cfg.Pool, "default"),
		NewKey: seed.NewKey,
		Wake:   w.Wake,

		OneDaemon: site.Single, SingleHost: cfg.SingleHost,
	}
	if cfg.Rehearsal {
		p.Images.Unchecked, p.NewKey = true, sync.OnceValues(seed.NewKey)
	}
	w.Doctor(func(ctx context.Context) (string, error) { return p.Fleet.Examine(ctx, p.Pool) })
	w.Watch(p.Fleet.Run)
	w.Watch(p.Images.Run)
	worker.Handle(w, spec.Present, changeInterval, withAllowedImages(w, p.Present))
	worker.Handle(w, spec.Absent, changeInterval, p.Absent)
	worker.Handle(w, spec.Wait, waitInterval, p.Wait)
	return w.Run(ctx)
}
