package dashboard

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

type password struct {
	text      string
	generated bool
	file      string // the file that stores a generated password; empty if it is not stored
}

// loadOrGeneratePassword returns the password that is stored in dir. If there is none, it generates and stores a
// password. If dir is empty, it generates a password without storing it.
func loadOrGeneratePassword(dir string) (password, error) {
	p := password{text: rand.Text(), generated: true}
	if dir == "" {
		return p, nil
	}
	p.file = filepath.Join(dir, "dashboard-password")
	stored, err := os.ReadFile(p.file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return p, err
	}
	if text := strings.TrimSpace(string(stored)); text != "" {
		p.text = text
		return p, nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return p, err
	}
	return p, renameio.WriteFile(p.file, []byte(p.text+"\n"), 0o600)
}
