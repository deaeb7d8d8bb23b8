package dashboard

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"

	"github.com/muster-fleet/muster/internal/service/daemon"

	"golang.org/x/term"

	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Serve is Run with the Config that the settings describe.
func Serve(ctx context.Context, p daemon.Process) error {
	s := p.Settings
	port, err := Listen(s, cmp.Or(s.Dashboard.Listen, DefaultAddress), s.Data)
	if err != nil {
		return err
	}
	if term.IsTerminal(int(os.Stderr.Fd())) { // anything else is a log, which must not hold the password
		p.Log.Info().Msg("The dashboard is at " + port.OwnersURL())
	} else {
		p.Log.Info().Msg("The dashboard is at " + port.Directions())
	}
	return port.Serve(ctx, worker.Config{Conn: p.Conn, Log: p.Log})
}

// Port is a dashboard that listens but does not serve yet. So a program can refuse a wrong address before it starts
// anything else.
type Port struct {
	net.Listener
	scheme   string
	hosts    []string
	password password
}

// Listen opens the port. It serves HTTPS if the settings have a certificate.
//
// If the settings have no password, the port must be on loopback, and a password is generated. That password is kept in
// the directory keepIn, so that it outlasts a restart. If keepIn is empty, it is not stored.
func Listen(s *settings.Settings, address, keepIn string) (*Port, error) {
	secure, err := s.TLS.Config()
	if err != nil {
		return nil, err
	}
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("the dashboard needs a host:port, such as %s: %w", DefaultAddress, err)
	}
	p := &Port{scheme: "http", hosts: s.Dashboard.Hosts, password: password{text: s.Dashboard.Password}}
	if name, _, _ := net.SplitHostPort(address); name != "" {
		p.hosts = append([]string{name}, p.hosts...)
	}
	if p.password.text == "" {
		if !resolved.IP.IsLoopback() {
			return nil, fmt.Errorf("other machines could reach the dashboard on %s: set MUSTER_DASHBOARD_PASSWORD, or listen on %s",
				resolved, DefaultAddress)
		}
		if p.password, err = generatePassword(keepIn); err != nil {
			return nil, fmt.Errorf("keep the dashboard's password: %w; set MUSTER_DASHBOARD_PASSWORD, or MUSTER_DATA", err)
		}
	}
	if p.Listener, err = net.Listen("tcp", resolved.String()); err != nil {
		return nil, fmt.Errorf("the dashboard cannot %w", err)
	}
	if secure != nil {
		p.Listener, p.scheme = tls.NewListener(p.Listener, secure), "https"
	}
	return p, nil
}

// Serve serves until ctx ends.
func (p *Port) Serve(ctx context.Context, w worker.Config) error {
	return Run(ctx, Config{Conn: w.Conn, Listener: p, Password: p.password.text, Hosts: p.hosts, Clock: w.Clock, Log: w.Log})
}

// OwnersURL returns the page's address. If the password was generated, the address holds it.
func (p *Port) OwnersURL() string {
	address := p.url()
	if p.password.generated {
		address.User = url.UserPassword("muster", p.password.text)
	}
	return address.String()
}

// KeepsPassword tells whether the password was generated and is kept in a file.
func (p *Port) KeepsPassword() bool { return p.password.file != "" }

// Directions is for a log: it returns the page's address, and where to find a generated password.
func (p *Port) Directions() string {
	if !p.KeepsPassword() {
		return p.url().String()
	}
	return fmt.Sprintf("%s and its password, for any user name, is in %s", p.url(), p.password.file)
}

func (p *Port) url() *url.URL {
	address := p.Addr().(*net.TCPAddr)
	host := address.String()
	if address.IP.IsUnspecified() {
		host = "localhost:" + strconv.Itoa(address.Port)
	}
	return &url.URL{Scheme: p.scheme, Host: host, Path: "/"}
}
