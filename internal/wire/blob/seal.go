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

// Key encrypts the hashes of one run's files. A viewer can read the run's log, and a plain hash there would let them
// confirm a guess at a password in the file. The key is stored in Files beside those files, which a viewer cannot read.
type Key []byte

// NewKey returns a random key.
func NewKey() Key {
	key := make(Key, 32)
	rand.Read(key)
	return key
}

// Seal returns what stands for a file in a run's log: the key's Name, a slash, and the file's hash, encrypted.
// The same key and hash always give the same text, so that the same request can be recognised.
func (k Key) Seal(name string) (string, error) {
	sum, err := k.crypt(strings.TrimPrefix(name, namePrefix), true)
	return Name(k) + "/" + sum, err
}

// Unseal returns the Name that a reference from a run's log stands for. It calls read for the key that the reference
// names. A store in format 1 may hold plain names, which are returned as they are.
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

// crypt encrypts or decrypts a hash in hexadecimal. A hash has no pattern to hide, so each block is taken by itself.
func (k Key) crypt(text string, encrypt bool) (string, error) {
	sum, err := hex.DecodeString(text)
	if err != nil || len(sum) != sha256.Size {
		return "", errors.New("a file's hash must be sha256-, and then 64 hexadecimal digits")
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
