// Package kvmprovisioner is the worker that manages VMs through libvirt. It serves vm.present, vm.wait and vm.absent.
// It also publishes vm.up and vm.down events for every domain on the hypervisors that it watches.
package kvmprovisioner

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/backend/hypervisor/libvirt"
	"github.com/muster-fleet/muster/internal/backend/sshclient"
	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/hypervisors"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/provision"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/seed"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// Config configures the service. It needs either URI or Dial.
type Config struct {
	Worker worker.Config
	spec.Settings
	// Dial, if set, is used to connect to hypervisors, and URI is ignored.
	Dial hypervisor.Dialer
	// HTTPClient downloads images. It defaults to http.DefaultClient. Its CheckRedirect is ignored.
	HTTPClient *http.Client
	// Resolves tells whether a VM's name has an address. The default asks the system's resolver.
	Resolves func(ctx context.Context, name string) bool
}

// Serve reads the service's settings from w, and calls Run.
func Serve(ctx context.Context, w worker.Config) error {
	settings, err := action.ReadSettings[spec.Settings](w.Settings)
	if err != nil {
		return err
	}
	return Run(ctx, Config{Worker: w, Settings: settings})
}

// Run serves until ctx ends. It returns an error immediately if the URI is invalid.
func Run(ctx context.Context, cfg Config) error {
	w := worker.New(cfg.Worker, spec.Worker.Service)
	hosts := hypervisors.Config{Dial: cfg.Dial, Hosts: cfg.Hypervisors.Addresses()}
	if hosts.Dial == nil {
		hosts.OneDaemon = !strings.Contains(cfg.URI, libvirt.HostVariable)
		ssh := &sshclient.Dialer{Config: cfg.SSHConfig}
		// The plan supplies the {host} part of the URI, so check each address against the allow list.
		if !hosts.OneDaemon {
			ssh.TCP = allow.Dial(w.Allow)
			ssh.AllowTunnel = func(host string) error { return w.Allow(allow.Networks, host) }
		}
		var err error
		if hosts.Dial, err = libvirt.NewDialer(cfg.URI, libvirt.DefaultTimeout, ssh); err != nil {
			return fmt.Errorf("the libvirt URI: %w", err)
		}
	}
	if cfg.Resolves == nil {
		cfg.Resolves = resolves
	}
	p := provision.New(w, provision.Config{
		Hypervisors: hosts,
		SingleHost:  cfg.SingleHost,
		Pool:        cmp.Or(cfg.Pool, "default"),
		HTTPClient:  cmp.Or(cfg.HTTPClient, http.DefaultClient),
		NewKey:      seed.NewKey,
		Resolves:    cfg.Resolves,
	})
	p.Register(func(ctx context.Context, t *worker.Task, params spec.PresentParams) error {
		err := p.Present(ctx, t, params)
		if err == nil && !t.Check && params.Minion != nil {
			w.Publish(api.WhatMinion, t.Target, api.Fact{Minion: cmp.Or(params.Minion.ID, t.Target)})
		}
		return err
	})
	w.ServeConsoles(p.Console)
	return w.Run(ctx)
}

func resolves(ctx context.Context, name string) bool {
	_, err := descriptors.Resolver().LookupHost(ctx, name)
	return err == nil
}
