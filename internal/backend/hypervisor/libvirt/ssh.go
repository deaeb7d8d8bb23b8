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
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/crypto/ssh/knownhosts"
)

// dialSSH connects to libvirtd's socket through SSH. go-libvirt's own dialer is not used, because it has three
// problems. It never closes its SSH connection. It waits forever for a frozen server. It rejects a server if
// known_hosts lacks the key type that the client prefers.
func (e endpoint) dialSSH(ctx context.Context) (_ net.Conn, err error) {
	login := e.User.Username()
	if login == "" {
		me, err := user.Current()
		if err != nil {
			return nil, fmt.Errorf("look up the current user for the SSH login: %w; put a user name in the libvirt URI", err)
		}
		login = me.Username
	}
	checkHost, err := knownhosts.New(cmp.Or(e.Query().Get("known_hosts"), inSSHDir("known_hosts")))
	if err != nil {
		return nil, fmt.Errorf("read SSH's known_hosts file: %w", err)
	}
	keys, release, err := e.sshKeys(ctx)
	if err != nil {
		return nil, err
	}
	defer release()

	address := net.JoinHostPort(e.Hostname(), cmp.Or(e.Port(), "22"))
	tcp, err := e.tcp(ctx, "tcp", address)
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
	socket, err := e.dialSocket(ctx, ssh.NewClient(conn, channels, requests).DialContext)
	if err != nil {
		return nil, fmt.Errorf("open libvirt's socket through SSH: %w", err)
	}
	return tunnel{Conn: socket, tcp: tcp}, nil
}

// sshKeys returns the keys to log in with. It prefers the URI's keyfile, then the SSH agent's keys, and then the first
// default key file that exists. The keys are usable until release is called.
func (e endpoint) sshKeys(ctx context.Context) (keys []ssh.Signer, release func(), err error) {
	files := []string{inSSHDir("id_ed25519"), inSSHDir("id_ecdsa"), inSSHDir("id_rsa")}
	if file := e.Query().Get("keyfile"); file != "" {
		files = []string{file}
	} else if socket := os.Getenv("SSH_AUTH_SOCK"); socket != "" {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
		if err != nil {
			return nil, nil, fmt.Errorf("connect to the SSH agent at SSH_AUTH_SOCK: %w", err)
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
	return nil, nil, fmt.Errorf("found no SSH key at %v; set keyfile= in the libvirt URI to an existing key", files)
}

// knownAlgorithms returns the algorithms of the keys that known_hosts lists for a host, or nil if the host is not
// listed. Package knownhosts has no lookup function. So knownAlgorithms calls the check callback with a dummy key, and
// reads the expected keys from the resulting error.
func knownAlgorithms(check ssh.HostKeyCallback, address string, remote net.Addr) []string {
	dummy, _ := ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize)) // fails only if the size is wrong
	mismatch, ok := errors.AsType[*knownhosts.KeyError](check(address, remote, dummy))
	if !ok {
		return nil
	}
	var algorithms []string
	for _, known := range mismatch.Want {
		switch kind := known.Key.Type(); {
		case isAuthority(known): // a certificate authority may have signed a key of any type
			algorithms = append(algorithms, ssh.CertAlgoED25519v01, ssh.CertAlgoECDSA256v01, ssh.CertAlgoECDSA384v01,
				ssh.CertAlgoECDSA521v01, ssh.CertAlgoRSASHA512v01, ssh.CertAlgoRSASHA256v01)
		case kind == ssh.KeyAlgoRSA:
			algorithms = append(algorithms, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256)
		default:
			algorithms = append(algorithms, kind)
		}
	}
	return algorithms
}

// isAuthority reports whether a known_hosts key belongs to a certificate authority. knownhosts.KnownKey does not record
// this, so isAuthority reads the key's line from the known_hosts file.
func isAuthority(known knownhosts.KnownKey) bool {
	text, _ := os.ReadFile(known.Filename)
	lines := strings.Split(string(text), "\n")
	return known.Line <= len(lines) && strings.HasPrefix(strings.TrimSpace(lines[known.Line-1]), "@cert-authority")
}

func inSSHDir(name string) string { return filepath.Join(os.Getenv("HOME"), ".ssh", name) }
