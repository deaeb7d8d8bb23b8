package blob

import (
	"crypto/aes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
)

// Key encrypts the hashes of one run's files. The NATS user "viewer" can read the run's log. If the log held a file's
// plain hash, a viewer could guess a password in the file, and check the guess against the hash. The key is stored in
// Files, which a viewer cannot read.
type Key []byte

// NewKey returns a random key.
func NewKey() Key {
	key := make(Key, 32)
	rand.Read(key)
	return key
}

// Seal turns a file's Name into the reference that the run's log holds: the key's Name, a slash, and the encrypted hash.
// The same key and file always give the same reference, so a repeated request can be recognised.
func (k Key) Seal(name string) (string, error) {
	sum, err := k.crypt(strings.TrimPrefix(name, namePrefix), true)
	return Name(k) + "/" + sum, err
}

// Unseal turns a reference from Seal back into the file's Name. It calls read to fetch the key. A store in format 1 may
// hold plain names instead of references, and Unseal returns those unchanged.
func Unseal(ref string, read func(keyName string) ([]byte, error)) (string, error) {
	keyName, sealed, isSealed := strings.Cut(ref, "/")
	if !isSealed {
		return ref, nil
	}
	key, err := read(keyName)
	if err != nil {
		return "", err
	}
	sum, err := Key(key).crypt(sealed, false)
	return namePrefix + sum, err
}

// crypt encrypts or decrypts a hash in hexadecimal. It encrypts each AES block separately (ECB), which is safe because a
// hash has no repeating pattern.
func (k Key) crypt(text string, encrypt bool) (string, error) {
	sum, err := hex.DecodeString(text)
	if err != nil || len(sum) != sha256.Size {
		return "", errors.New("a file's hash must be sha256- followed by 64 hexadecimal digits")
	}
	block, err := aes.NewCipher(k)
	if err != nil {
		return "", err
	}
	apply := block.Decrypt
	if encrypt {
		apply = block.Encrypt
	}
	for part := range slices.Chunk(sum, aes.BlockSize) {
		apply(part, part)
	}
	return hex.EncodeToString(sum), nil
}
