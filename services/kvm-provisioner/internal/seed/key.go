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

// KeySpace is the number of bytes reserved for a copy of the minion's private key, at the start of a cloud-init disk.
// ISO 9660 does not use this area. The copy can be read without parsing the file system, and survives an interrupted
// rewrite of the disk.
const KeySpace = 4 << 10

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

// ReadKey extracts the minion's key from the first KeySpace bytes of a cloud-init disk.
func ReadKey(head []byte) (key Key, found bool) {
	block, _ := pem.Decode(bytes.TrimRight(head, "\x00"))
	if block == nil {
		return Key{}, false
	}
	private, err := x509.ParsePKCS1PrivateKey(block.Bytes)
	if err != nil {
		return Key{}, false
	}
	return encode(private), true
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
