package dashboard

import (
	"cmp"
	"context"
	"net"

	"github.com/muster-fleet/muster/internal/settings"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Serve is Run with the Config that the settings describe.
func Serve(ctx context.Context, s *settings.Settings, w worker.Config) error {
	secure, err := s.TLS.Config()
	if err != nil {
		return err
	}
	listener, err := Listen(cmp.Or(s.Dashboard.Listen, DefaultAddress), s.Dashboard.Password, secure)
	if err != nil {
		return err
	}
	return ServeOn(ctx, listener, s.Dashboard, w)
}

// ServeOn is Serve for a program that has called Listen itself, to learn the address or fail before it starts the rest.
func ServeOn(ctx context.Context, listener net.Listener, s settings.Dashboard, w worker.Config) error {
	hosts := s.Hosts
	if name, _, _ := net.SplitHostPort(s.Listen); name != "" {
		hosts = append([]string{name}, hosts...)
	}
	return Run(ctx, Config{Conn: w.Conn, Listener: listener, Password: s.Password, Hosts: hosts, Clock: w.Clock, Log: w.Log})
}
