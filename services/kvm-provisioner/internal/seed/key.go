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

// KeySpace is the start of a disk, which ISO 9660 leaves unused. A copy of the minion's key lies there, so that it
// can be read back whatever the layout, and outlasts a rewrite of the disk that breaks off.
const KeySpace = 4 << 10

// keyBits is Salt's default keysize.
const keyBits = 2048

// Key is a Salt minion's key pair, in PEM. The zero value is no key.
type Key struct{ private, public string }

// NewKey makes a key pair.
func NewKey() (Key, error) {
	private, err := rsa.GenerateKey(rand.Reader, keyBits)
	if err != nil {
		return Key{}, fmt.Errorf("make the minion's key: %w", err)
	}
	return encode(private), nil
}

// ReadKey returns the key of a disk, given its first KeySpace bytes.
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
	public, _ := x509.MarshalPKIXPublicKey(&private.PublicKey) // it knows RSA
	return Key{
		private: string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(private)})),
		public:  string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public})),
	}
}

// Fingerprint is what key.finger gives on the minion: the SHA-256 of the lines between the public key's first and last.
func (k Key) Fingerprint() string {
	_, body, _ := strings.Cut(k.public, "\n")
	body, _, _ = strings.Cut(body, "-----END")
	return strings.ReplaceAll(fmt.Sprintf("% x", sha256.Sum256([]byte(body))), " ", ":")
}
