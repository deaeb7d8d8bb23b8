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
	file      string // where a generated one is kept, if anywhere
}

// generatePassword returns the password that is kept in dir, and makes one if there is none.
func generatePassword(dir string) (password, error) {
	p := password{text: rand.Text(), generated: true}
	if dir == "" {
		return p, nil
	}
	p.file = filepath.Join(dir, "dashboard-password")
	kept, err := os.ReadFile(p.file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return p, err
	}
	if text := strings.TrimSpace(string(kept)); text != "" {
		p.text = text
		return p, nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return p, err
	}
	return p, renameio.WriteFile(p.file, []byte(p.text+"\n"), 0o600)
}
