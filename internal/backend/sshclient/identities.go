package sshclient

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

// maxAgentConnections keeps the connections to an SSH agent within the length of the agent's listen queue.
const maxAgentConnections = 64

// identities are the keys with which one connection tries to log in.
type identities struct {
	signers []ssh.Signer
	// offered names each key's source, and skipped says why other keys could not be used.
	offered, skipped []string
	closeAgent       func()
}

// loadIdentities collects the keys in the order in which ssh offers them: the agent's keys that the configuration names,
// the agent's other keys, and then the files. A key's certificates come just before the key.
func (d *Dialer) loadIdentities(ctx context.Context, r *route) *identities {
	ids := &identities{closeAgent: func() {}}
	inAgent, err := d.agentKeys(ctx, r.agent, ids)
	if err != nil {
		ids.skipped = append(ids.skipped, "the agent does not answer: "+err.Error())
	}
	var named []ssh.PublicKey
	var files []string
	inFiles, certificateFiles := map[string]ssh.Signer{}, slices.Clone(r.certificateFiles)
	for _, path := range r.identityFiles {
		certificateFiles = append(certificateFiles, strings.TrimSuffix(path, ".pub")+"-cert.pub")
		file, err := d.keys.get(path, readIdentityFile)
		if file.public != nil {
			named = append(named, file.public)
		}
		isInAgent := file.public != nil && slices.ContainsFunc(inAgent, signsWith(file.public))
		switch {
		case isInAgent, errors.Is(err, fs.ErrNotExist) && r.to.IdentityFile == "":
		case err != nil:
			ids.skipped = append(ids.skipped, fmt.Sprintf("%s: %v", path, err))
		case file.signer == nil:
			ids.skipped = append(ids.skipped, path+" needs a passphrase or is a public key, and is not in the agent")
		default:
			files, inFiles[path] = append(files, path), file.signer
		}
	}
	certificates := d.certificates(certificateFiles)
	isNamed := func(signer ssh.Signer) bool {
		return slices.ContainsFunc(named, func(key ssh.PublicKey) bool { return signsWith(key)(signer) })
	}
	for _, wantNamed := range []bool{true, false} {
		for _, signer := range inAgent {
			if isNamed(signer) == wantNamed && (wantNamed || !r.identitiesOnly) {
				ids.add("the agent's keys", signer, certificates)
			}
		}
	}
	for _, path := range files {
		ids.add(path, inFiles[path], certificates)
	}
	return ids
}

func (ids *identities) add(source string, signer ssh.Signer, certificates []*ssh.Certificate) {
	for _, certificate := range certificates {
		if certified, err := ssh.NewCertSigner(certificate, signer); err == nil { // it fails for another key's certificate
			ids.signers = append(ids.signers, certified)
		}
	}
	ids.signers = append(ids.signers, signer)
	if !slices.Contains(ids.offered, source) {
		ids.offered = append(ids.offered, source)
	}
}

// signsWith returns a test for a signer that has a key, or a certificate for that key.
func signsWith(key ssh.PublicKey) func(ssh.Signer) bool {
	return func(signer ssh.Signer) bool {
		own, _ := ssh.ParsePublicKey(signer.PublicKey().Marshal()) // the agent's keys have a type of their own
		if certificate, ok := own.(*ssh.Certificate); ok {
			own = certificate.Key
		}
		return own != nil && sameKey(own, key)
	}
}

// describe says which keys were offered, for the message of a denied login.
func (ids *identities) describe(to Destination) string {
	offered := "muster has no key to offer"
	if len(ids.offered) > 0 {
		offered = "muster offered " + strings.Join(ids.offered, ", ")
	} else if to.IdentityFile == "" {
		offered += "; set IdentityFile in the SSH configuration, or load a key into the agent"
	}
	return strings.Join(append([]string{offered}, ids.skipped...), "; ")
}

// agentKeys returns the keys of the agent at a socket. They can sign until ctx ends or ids.closeAgent is called.
func (d *Dialer) agentKeys(ctx context.Context, socket string, ids *identities) ([]ssh.Signer, error) {
	if socket == "" {
		return nil, nil
	}
	leave, err := d.gates.enter(ctx, socket, maxAgentConnections)
	if err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		leave()
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	ids.closeAgent = func() {
		stop()
		conn.Close()
		leave()
	}
	return agent.NewClient(conn).Signers()
}

// identityFile is the content of an IdentityFile. signer is nil for a public key, and for a key that has a passphrase.
type identityFile struct {
	signer ssh.Signer
	public ssh.PublicKey
}

func readIdentityFile(path string) (identityFile, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return identityFile{}, err
	}
	signer, err := ssh.ParsePrivateKey(text)
	if err == nil {
		return identityFile{signer, signer.PublicKey()}, nil
	}
	// muster cannot sign with this file, but the agent may hold the key.
	if locked, ok := errors.AsType[*ssh.PassphraseMissingError](err); ok && locked.PublicKey != nil {
		return identityFile{public: locked.PublicKey}, nil
	}
	for _, public := range []string{path, path + ".pub"} {
		if key, err := readPublicKey(public); err == nil {
			return identityFile{public: key}, nil
		}
	}
	return identityFile{}, err
}

func readPublicKey(path string) (ssh.PublicKey, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	key, _, _, _, err := ssh.ParseAuthorizedKey(text)
	return key, err
}

// certificates returns the certificates in those of the files that hold one.
func (d *Dialer) certificates(paths []string) (all []*ssh.Certificate) {
	for _, path := range paths {
		key, _ := d.publicKeys.get(path, readPublicKey) // most keys have no certificate
		if certificate, ok := key.(*ssh.Certificate); ok {
			all = append(all, certificate)
		}
	}
	return all
}
