package seed

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
)

// KeySpace is the number of bytes at the start of a cloud-init disk that hold copies of its private keys: first the
// minion's, and from hostKeyOffset the SSH host's. ISO 9660 does not use this area. The copies can be read without parsing
// the file system, and survive an interrupted rewrite of the disk.
const (
	KeySpace      = 8 << 10
	hostKeyOffset = 4 << 10
)

// Keys are the keys on a cloud-init disk. Either may be zero.
type Keys struct {
	Minion Key
	Host   HostKey
}

// ReadKeys extracts the keys from the start of a cloud-init disk.
func ReadKeys(disk []byte) Keys {
	head := make([]byte, KeySpace)
	copy(head, disk)
	return Keys{Minion: readKey(head[:hostKeyOffset]), Host: readHostKey(head[hostKeyOffset:])}
}

// keyBits is the default of Salt's keysize setting.
const keyBits = 2048

// Key is a Salt minion's key pair, PEM-encoded. The zero value means that there is no key.
type Key struct{ private, public string }

// NewKey generates a key pair.
func NewKey() (Key, error) {
	private, err := rsa.GenerateKey(rand.Reader, keyBits)
	if err != nil {
		return Key{}, fmt.Errorf("generate the Salt minion's RSA key: %w", err)
	}
	return encode(private), nil
}

func readKey(area []byte) Key {
	block, _ := pem.Decode(bytes.TrimRight(area, "\x00"))
	if block == nil {
		return Key{}
	}
	private, err := x509.ParsePKCS1PrivateKey(block.Bytes)
	if err != nil {
		return Key{}
	}
	return encode(private)
}

func encode(private *rsa.PrivateKey) Key {
	public, _ := x509.MarshalPKIXPublicKey(&private.PublicKey) // cannot fail for an RSA key
	return Key{
		private: string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(private)})),
		public:  string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public})),
	}
}

// Fingerprint returns the value that Salt's key.finger reports on the minion. That is the SHA-256 of the PEM public key
// without its BEGIN and END lines.
func (k Key) Fingerprint() string {
	_, body, _ := strings.Cut(k.public, "\n")
	body, _, _ = strings.Cut(body, "-----END")
	return strings.ReplaceAll(fmt.Sprintf("% x", sha256.Sum256([]byte(body))), " ", ":")
}
