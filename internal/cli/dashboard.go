package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"

	"github.com/muster-fleet/muster/internal/access"
	"github.com/muster-fleet/muster/internal/local"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/dashboard"
)

// noDashboard is the address that asks for none.
const noDashboard = "off"

// page is a dashboard whose port is open, so that a wrong address is refused before anything starts.
type page struct {
	net.Listener
	scheme  string
	service local.Service
}

// openDashboard opens the port. Without an address it takes the usual one or, beside another `muster up`, a free one.
func (a *app) openDashboard(address string) (*page, error) {
	if address == "" {
		if p, err := a.openDashboard(dashboard.DefaultAddress); !errors.Is(err, syscall.EADDRINUSE) {
			return p, err
		}
		address = "127.0.0.1:0"
	}
	settings := a.settings.Dashboard
	settings.Listen = address
	secure, err := a.settings.TLS.Config()
	if err != nil {
		return nil, err
	}
	listener, err := dashboard.Listen(address, settings.Password, secure)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%w; choose another with --http, where port 0 picks a free one", err)
	}
	if err != nil {
		return nil, err
	}
	scheme := "http://"
	if secure != nil {
		scheme = "https://"
	}
	serve := func(ctx context.Context, w worker.Config) error { return dashboard.ServeOn(ctx, listener, settings, w) }
	return &page{listener, scheme, local.Service{User: access.Dashboard, Run: serve}}, nil
}

// url returns an address that the dashboard answers to.
func (p *page) url() string {
	address := p.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		return p.scheme + "localhost:" + strconv.Itoa(address.Port) + "/"
	}
	return p.scheme + address.String() + "/"
}
