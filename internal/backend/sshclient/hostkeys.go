package sshclient

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// Acceptance says which host keys to accept although known_hosts lacks them.
type Acceptance int

// Acceptances.
const (
	AcceptKnown   Acceptance = iota // none
	AcceptNew                       // the key of a host that is not listed
	AcceptChanged                   // also a key that differs from the listed one
)

// hostKeyCheck decides whether a host is the one that a route means.
type hostKeyCheck struct {
	r     *route
	files []knownHostsFile
	// listed holds the keys of this host and port. others holds further keys that ssh would accept, but whose difference
	// proves nothing: those of the same host on port 22.
	listed, others []knownKey
	// shown is the host's key, once it has been accepted. isListed is true if known_hosts vouches for it.
	shown    ssh.PublicKey
	isListed bool
}

func (d *Dialer) newHostKeyCheck(r *route) (*hostKeyCheck, error) {
	c := &hostKeyCheck{r: r}
	for _, path := range slices.Concat(r.knownHosts, r.systemKnownHosts) {
		file, err := d.knownHosts.get(path, readKnownHosts)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, unreadable(err)
		}
		c.files = append(c.files, file)
	}
	host, port := r.knownAs()
	hosts := []string{host}
	// A plan's address stands in for the name, so a key that is listed under the name counts too.
	if name := strings.ToLower(r.to.Name); r.hostKeyAlias == "" && r.to.Address != "" && name != host {
		hosts = append(hosts, name)
	}
	for _, file := range c.files {
		for _, host := range hosts {
			c.listed = append(c.listed, file.lookUp(host, port)...)
			if port != 22 {
				c.others = append(c.others, file.lookUp(host, 22)...)
			}
		}
	}
	if slices.ContainsFunc(c.listed, func(k knownKey) bool { return !k.isAuthority }) {
		c.others = slices.DeleteFunc(c.others, func(k knownKey) bool { return !k.isAuthority })
	}
	return c, nil
}

// knownAs returns the host and the port under which known_hosts lists the route's host.
func (r *route) knownAs() (host string, port int) {
	if r.hostKeyAlias != "" {
		return r.hostKeyAlias, 22
	}
	return r.host, r.port
}

// algorithms returns the types of host key to ask for, those that are known first. A host has several keys, and would
// otherwise show one of another type than is listed.
func (c *hostKeyCheck) algorithms() (list []string) {
	supported := ssh.SupportedAlgorithms().HostKeys
	isCertificate := func(name string) bool { return strings.Contains(name, "-cert-") }
	add := func(wanted func(name string) bool) {
		for _, name := range supported {
			if wanted(name) && !slices.Contains(list, name) {
				list = append(list, name)
			}
		}
	}
	addTypeOf := func(key ssh.PublicKey) {
		add(func(name string) bool {
			return name == key.Type() || (key.Type() == ssh.KeyAlgoRSA && strings.HasPrefix(name, "rsa-") && !isCertificate(name))
		})
	}
	if c.r.to.HostKey != nil {
		addTypeOf(c.r.to.HostKey)
	}
	known := slices.Concat(c.listed, c.others)
	if slices.ContainsFunc(known, func(k knownKey) bool { return k.isAuthority }) && c.r.to.HostKey == nil {
		add(isCertificate)
	}
	for _, k := range known {
		if !k.isAuthority {
			addTypeOf(k.key)
		}
	}
	add(func(name string) bool { return name == ssh.KeyAlgoED25519 })
	add(func(name string) bool { return !isCertificate(name) })
	return list
}

func sameKey(a, b ssh.PublicKey) bool { return bytes.Equal(a.Marshal(), b.Marshal()) }

// verify is an ssh.HostKeyCallback.
func (c *hostKeyCheck) verify(_ string, _ net.Addr, shown ssh.PublicKey) error {
	key, signer := shown, shown
	certificate, _ := shown.(*ssh.Certificate)
	if certificate != nil {
		key, signer = certificate.Key, certificate.SignatureKey
	}
	if c.shown != nil && sameKey(c.shown, key) { // the keys of a long connection are exchanged again
		return nil
	}
	if slices.ContainsFunc(c.files, func(f knownHostsFile) bool { return f.revokes(key) || f.revokes(signer) }) {
		return failure(ErrWrongHostKey, "its host key %s is revoked in known_hosts", ssh.FingerprintSHA256(key))
	}
	var certificateErr error
	isListed := slices.ContainsFunc(slices.Concat(c.listed, c.others), func(k knownKey) bool {
		if !k.isAuthority {
			return sameKey(k.key, key)
		}
		if certificate == nil || certificate.CertType != ssh.HostCert || !sameKey(k.key, signer) {
			return false
		}
		certificateErr = new(ssh.CertChecker).CheckCert(k.host, certificate)
		return certificateErr == nil
	})
	if err := c.judge(key, isListed, certificateErr); err != nil {
		return err
	}
	c.shown, c.isListed = key, isListed
	return nil
}

func (c *hostKeyCheck) judge(key ssh.PublicKey, isListed bool, certificateErr error) error {
	to, fingerprint := c.r.to, ssh.FingerprintSHA256(key)
	conflict := slices.IndexFunc(c.listed, func(k knownKey) bool { return !k.isAuthority })
	switch {
	case c.shown != nil:
		return failure(ErrWrongHostKey, "its host key changed during the connection")
	case to.HostKey != nil && !sameKey(to.HostKey, key):
		return failure(ErrWrongHostKey, "its host key is %s, but the plan expects %s",
			fingerprint, ssh.FingerprintSHA256(to.HostKey))
	case to.HostKey != nil || isListed || to.Accept == AcceptChanged:
		return nil
	case certificateErr != nil:
		return failure(ErrWrongHostKey, "its host certificate is not valid: %v", certificateErr)
	case conflict >= 0:
		return failure(ErrWrongHostKey, "its host key is %s, which differs from the key in %s:%d",
			fingerprint, c.listed[conflict].path, c.listed[conflict].index+1)
	case to.Accept == AcceptNew:
		return nil
	}
	return failure(ErrUnknownHost, "its host key %s is not in %s", fingerprint, cmp.Or(firstOf(c.r.knownHosts), "known_hosts"))
}

func firstOf(list []string) string {
	if len(list) == 0 {
		return ""
	}
	return list[0]
}

// SaveHostKey adds the host's key to the user's known_hosts, unless that lists the key already. It removes the host's
// earlier keys from that file.
func (c *Conn) SaveHostKey() (saved bool, err error) {
	check, r := c.check, c.check.r
	path := firstOf(r.knownHosts)
	if check.isListed {
		return false, nil
	}
	if path == "" || path == os.DevNull {
		return false, errors.New("the SSH configuration names no UserKnownHostsFile to save it in")
	}
	c.dialer.savingKey.Lock()
	defer c.dialer.savingKey.Unlock()
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	file, err := readKnownHosts(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err != nil {
		return false, err
	}
	host, port := r.knownAs()
	name := listedName(host, port)
	if r.hashKnownHosts {
		name = knownhosts.HashHostname(name)
	}
	text := file.without(port, host, strings.ToLower(r.to.Name))
	text += fmt.Sprintf("%s %s", name, ssh.MarshalAuthorizedKey(check.shown))
	return true, renameio.WriteFile(path, []byte(text), 0o600, renameio.WithExistingPermissions())
}
