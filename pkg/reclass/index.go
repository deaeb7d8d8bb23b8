package reclass

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// modelFile is the file of a node or a class.
type modelFile struct {
	path string // as errors show it
	stem string // below the nodes or classes directory, with slashes and without the extension
	read func() (*entity, error)
}

// index finds the files below dir, by the name that each defines.
func index(dir, kind string, nameOf func(stem string) string) (map[string]*modelFile, error) {
	files := map[string]*modelFile{}
	err := eachFile(dir, "", nil, func(relative string) error {
		file := &modelFile{path: filepath.Join(dir, relative), stem: stemOf(relative)}
		name := nameOf(file.stem)
		if other, taken := files[name]; taken {
			return fmt.Errorf("%s %s is defined twice, in %s and %s", kind, name, other.path, file.path)
		}
		file.read = sync.OnceValues(func() (*entity, error) {
			data, err := os.ReadFile(file.path)
			if err != nil {
				return nil, err
			}
			return parseEntity(name, file.path, data)
		})
		files[name] = file
		return nil
	})
	if errors.Is(err, os.ErrNotExist) && kind == "class" {
		return files, nil // a model needs no classes
	}
	return files, err
}

// eachFile visits the YAML files below base/relative. It follows symbolic links, except to a directory that it is in.
func eachFile(base, relative string, above []os.FileInfo, visit func(relative string) error) error {
	dir := filepath.Join(base, relative)
	self, err := os.Stat(dir)
	if err != nil || slices.ContainsFunc(above, func(other os.FileInfo) bool { return os.SameFile(self, other) }) {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name, isDir := entry.Name(), entry.IsDir()
		if entry.Type()&os.ModeSymlink != 0 {
			target, err := os.Stat(filepath.Join(dir, name))
			isDir = err == nil && target.IsDir()
		}
		switch ext := filepath.Ext(name); {
		case isDir && name[0] != '.' && name != "CVS" && name != "SCCS":
			err = eachFile(base, filepath.Join(relative, name), append(above, self), visit)
		case !isDir && (ext == ".yml" || ext == ".yaml"):
			err = visit(filepath.Join(relative, name))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func stemOf(path string) string {
	return filepath.ToSlash(strings.TrimSuffix(path, filepath.Ext(path)))
}

func className(stem string) string {
	return strings.ReplaceAll(strings.TrimSuffix(stem, "/init"), "/", ".")
}
