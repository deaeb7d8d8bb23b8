package seed

import (
	"bytes"
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"strings"

	"golang.org/x/crypto/ssh"
)

// HostKey is an SSH host's key pair, in OpenSSH's formats. The zero value means that there is no key.
type HostKey struct{ private, public string }

// NewHostKey generates an Ed25519 key pair.
func NewHostKey() (HostKey, error) {
	_, private, _ := ed25519.GenerateKey(nil) // cannot fail with the default source
	block, err := ssh.MarshalPrivateKey(private, "")
	if err != nil {
		return HostKey{}, fmt.Errorf("encode the SSH host key: %w", err)
	}
	return readHostKey(pem.EncodeToMemory(block)), nil
}

// readHostKey keeps the private key's text as it is. OpenSSH's format includes random bytes, so encoding the key again
// would change the disk.
func readHostKey(area []byte) HostKey {
	text := bytes.TrimRight(area, "\x00")
	signer, err := ssh.ParsePrivateKey(text)
	if err != nil {
		return HostKey{}
	}
	return HostKey{private: string(text), public: strings.TrimSpace(string(ssh.MarshalAuthorizedKey(signer.PublicKey())))}
}

// Public returns the public key as "ssh-ed25519 AAAA…", or "" if there is no key.
func (k HostKey) Public() string { return k.public }
