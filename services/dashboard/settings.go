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

	"github.com/rs/zerolog"
	"golang.org/x/term"

	"github.com/muster-fleet/muster/internal/service/daemon"
	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Serve opens the port that the process's settings name, logs the dashboard's URL, and serves until ctx ends.
func Serve(ctx context.Context, p daemon.Process) error {
	s := p.Settings
	port, err := Listen(s, cmp.Or(s.Dashboard.Listen, DefaultAddress), s.Data)
	if err != nil {
		return err
	}
	// Show the password only on a terminal. Any other output may be stored as a log.
	if term.IsTerminal(int(os.Stderr.Fd())) {
		p.Log.Info().Msg("The dashboard is at " + port.LoginURL())
	} else {
		p.Log.Info().Msg("The dashboard is at " + port.Directions())
	}
	return port.Serve(ctx, worker.Config{Conn: p.Conn, Log: p.Log})
}

// Port is the dashboard's open listening port. Listening is separate from serving, so that a program can report a bad
// address before it starts anything else.
type Port struct {
	net.Listener
	// EnvCommand is as in Config.
	EnvCommand string

	scheme   string
	hosts    []string
	password password
	fragment string
}

// Listen opens the dashboard's port. The port uses HTTPS if the settings include a certificate.
//
// If the settings include no password, the address must be a loopback address, and Listen generates a password. The
// generated password is stored in passwordDir, so that it survives a restart. If passwordDir is empty, the password is
// not stored.
func Listen(s *settings.Settings, address, passwordDir string) (*Port, error) {
	tlsConfig, err := s.TLS.Config()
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
			return nil, fmt.Errorf("other machines could reach the dashboard on %s: "+
				"set MUSTER_DASHBOARD_PASSWORD, or listen on %s", resolved, DefaultAddress)
		}
		p.password, err = loadOrGeneratePassword(passwordDir)
		if err != nil {
			return nil, fmt.Errorf("store the dashboard's generated password: %w; "+
				"set MUSTER_DASHBOARD_PASSWORD, or set MUSTER_DATA to a writable directory", err)
		}
	}
	p.Listener, err = net.Listen("tcp", resolved.String())
	if err != nil {
		return nil, fmt.Errorf("the dashboard cannot %w", err)
	}
	if tlsConfig != nil {
		p.Listener, p.scheme = tls.NewListener(p.Listener, tlsConfig), "https"
	}
	return p, nil
}

// Serve serves until ctx ends.
func (p *Port) Serve(ctx context.Context, w worker.Config) error {
	return Run(ctx, Config{
		Conn: w.Conn, Listener: p, Password: p.password.text, Hosts: p.hosts, Clock: w.Clock, Log: w.Log,
		EnvCommand: p.EnvCommand,
	})
}

// ServeStores is like Serve, but shows embedded stores.
func (p *Port) ServeStores(ctx context.Context, stores Stores, log zerolog.Logger) error {
	return Run(ctx, Config{Stores: stores, Listener: p, Password: p.password.text, Hosts: p.hosts, Log: log})
}

// OpenAt makes the URLs that the Port returns open the page of a run.
func (p *Port) OpenAt(run string) { p.fragment = "run=" + run }

// LoginURL returns the dashboard's URL. The URL includes the password if the password was generated, so it must not be
// logged.
func (p *Port) LoginURL() string {
	address := p.url()
	if p.password.generated {
		address.User = url.UserPassword("muster", p.password.text)
	}
	return address.String()
}

// KeepsPassword reports whether the password was generated and is stored in a file.
func (p *Port) KeepsPassword() bool { return p.password.file != "" }

// Directions returns the dashboard's URL and, if the password is stored in a file, that file's path. The text is safe
// to log.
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
	return &url.URL{Scheme: p.scheme, Host: host, Path: "/", Fragment: p.fragment}
}
