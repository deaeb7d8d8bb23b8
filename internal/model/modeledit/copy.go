package modeledit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/model/reclass"
)

// Copy copies the model in dir into an empty directory. The copy resolves like the original, and shares no file with
// it: symbolic links are replaced by their targets, and the settings that name directories are left out.
func Copy(dir, into string) error {
	model, err := reclass.Open(dir)
	if err != nil {
		return err
	}
	nodes, classes := model.Dirs()
	if err := errors.Join(
		copyTree(nodes, filepath.Join(into, "nodes"), nil), copyTree(classes, filepath.Join(into, "classes"), nil),
		copySettings(dir, into),
	); err != nil {
		return fmt.Errorf("cannot copy the model in %s: %w", dir, err)
	}
	return nil
}

// copyTree copies the YAML files at or below from, and skips hidden directories. ancestors are the directories that the
// enclosing calls are copying. A symbolic link back to one of them is skipped, because following it would loop.
func copyTree(from, to string, ancestors []fs.FileInfo) error {
	info, err := os.Stat(from)
	switch extension := filepath.Ext(from); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().IsRegular() && (extension == ".yml" || extension == ".yaml"):
		data, err := os.ReadFile(from)
		if err != nil {
			return err
		}
		return os.WriteFile(to, data, 0o600)
	case !info.IsDir(), strings.HasPrefix(filepath.Base(to), "."),
		slices.ContainsFunc(ancestors, func(dir fs.FileInfo) bool { return os.SameFile(dir, info) }):
		return nil
	}
	entries, err := os.ReadDir(from)
	if err == nil {
		err = os.Mkdir(to, 0o700)
	}
	for i := 0; i < len(entries) && err == nil; i++ {
		err = copyTree(filepath.Join(from, entries[i].Name()), filepath.Join(to, entries[i].Name()), append(ancestors, info))
	}
	return err
}

func copySettings(dir, into string) error {
	settings, err := readSettings(dir)
	if err != nil {
		return err
	}
	for _, key := range []string{"inventory_base_uri", "nodes_uri", "classes_uri"} {
		delete(settings, key)
	}
	data, err := yaml.Marshal(settings)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(into, reclass.ConfigFile), data, 0o600)
}
