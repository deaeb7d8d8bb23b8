package libvirt

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"path/filepath"

	"github.com/digitalocean/go-libvirt/socket/dialers"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/crypto/ssh/knownhosts"
)

// dial opens a byte stream to libvirtd. Closing it ends every read and write, even if the other end is frozen.
func (e endpoint) dial(ctx context.Context) (net.Conn, error) {
	switch e.transport {
	case "ssh":
		return e.dialSSH(ctx)
	case "tls":
		return e.dialTLS(ctx)
	}
	return new(net.Dialer).DialContext(ctx, "unix", e.socket())
}

func (e endpoint) dialTLS(ctx context.Context) (net.Conn, error) {
	var opts []dialers.TLSOption
	if port := e.Port(); port != "" {
		opts = append(opts, dialers.UseTLSPort(port))
	}
	if dir := e.Query().Get("pkipath"); dir != "" {
		opts = append(opts, dialers.UsePKIPath(dir))
	}
	type dialled struct {
		conn net.Conn
		err  error
	}
	done := make(chan dialled)
	go func() { // the library's dialer takes no context
		conn, err := dialers.NewTLS(e.Hostname(), opts...).Dial()
		select {
		case done <- dialled{conn, err}:
		case <-ctx.Done():
			if err == nil {
				conn.Close()
			}
		}
	}()
	select {
	case d := <-done:
		return d.conn, d.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// dialSSH stands in for the library's dialer, which never closes its SSH connection, waits for ever on a frozen server,
// and rejects a server whose known key is not of the type that it happens to prefer.
func (e endpoint) dialSSH(ctx context.Context) (_ net.Conn, err error) {
	login := e.User.Username()
	if login == "" {
		me, err := user.Current()
		if err != nil {
			return nil, fmt.Errorf("the URI names no user: %w", err)
		}
		login = me.Username
	}
	checkHost, err := knownhosts.New(cmp.Or(e.Query().Get("known_hosts"), inSSHDir("known_hosts")))
	if err != nil {
		return nil, fmt.Errorf("read the known hosts: %w", err)
	}
	keys, release, err := e.sshKeys(ctx)
	if err != nil {
		return nil, err
	}
	defer release()

	address := net.JoinHostPort(e.Hostname(), cmp.Or(e.Port(), "22"))
	tcp, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { tcp.Close() })()
	defer func() {
		if err != nil {
			tcp.Close()
		}
	}()
	conn, channels, requests, err := ssh.NewClientConn(tcp, address, &ssh.ClientConfig{
		User: login, Auth: []ssh.AuthMethod{ssh.PublicKeys(keys...)},
		HostKeyCallback: checkHost, HostKeyAlgorithms: knownAlgorithms(checkHost, address, tcp.RemoteAddr()),
	})
	if err != nil {
		return nil, err
	}
	socket, err := ssh.NewClient(conn, channels, requests).Dial("unix", e.socket())
	if err != nil {
		return nil, fmt.Errorf("reach %s through SSH: %w", e.socket(), err)
	}
	return tunnel{Conn: socket, tcp: tcp}, nil
}

// tunnel is a forwarded socket that takes its SSH connection with it.
type tunnel struct {
	net.Conn
	tcp net.Conn
}

func (t tunnel) Close() error { return t.tcp.Close() }

// sshKeys returns the URI's key, else the agent's keys, else the first default key. They work until release is called.
func (e endpoint) sshKeys(ctx context.Context) (keys []ssh.Signer, release func(), err error) {
	files := []string{inSSHDir("id_ed25519"), inSSHDir("id_ecdsa"), inSSHDir("id_rsa")}
	if file := e.Query().Get("keyfile"); file != "" {
		files = []string{file}
	} else if socket := os.Getenv("SSH_AUTH_SOCK"); socket != "" {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
		if err != nil {
			return nil, nil, fmt.Errorf("reach the SSH agent: %w", err)
		}
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		if keys, err := agent.NewClient(conn).Signers(); err == nil && len(keys) > 0 {
			return keys, func() { conn.Close() }, nil
		}
		conn.Close()
	}
	for _, file := range files {
		pem, err := os.ReadFile(file)
		if errors.Is(err, os.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, nil, fmt.Errorf("read the SSH key: %w", err)
		}
		key, err := ssh.ParsePrivateKey(pem)
		if err != nil {
			return nil, nil, fmt.Errorf("read the SSH key %s: %w", file, err)
		}
		return []ssh.Signer{key}, func() {}, nil
	}
	return nil, nil, fmt.Errorf("found no SSH key at %v", files)
}

// knownAlgorithms returns the kinds of key that are on record for a host, or nil if it is unknown. The check tells
// them when it is shown a wrong key.
func knownAlgorithms(check ssh.HostKeyCallback, address string, remote net.Addr) []string {
	wrong, _ := ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize)) // fails only for another size
	mismatch, ok := errors.AsType[*knownhosts.KeyError](check(address, remote, wrong))
	if !ok {
		return nil
	}
	var algorithms []string
	for _, known := range mismatch.Want {
		if kind := known.Key.Type(); kind == ssh.KeyAlgoRSA {
			algorithms = append(algorithms, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256)
		} else {
			algorithms = append(algorithms, kind)
		}
	}
	return algorithms
}

func inSSHDir(name string) string { return filepath.Join(os.Getenv("HOME"), ".ssh", name) }
