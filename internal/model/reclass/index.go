package reclass

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// modelFile is the file of a node or a class.
type modelFile struct {
	name    string // that it defines
	isClass bool
	path    string // as errors show it
	stem    string // below the nodes or classes directory, with slashes and without the extension
	read    func() (*entity, error)
	peer    peer // what queries see of a node
}

// catalog lists the nodes or the classes.
type catalog struct {
	files  []*modelFile // in the order of their directories
	byName map[string]*modelFile
}

// index finds the files below dir.
func (s *settings) index(dir, kind string, nameOf func(stem string) string) (catalog, error) {
	c := catalog{byName: map[string]*modelFile{}}
	err := eachFile(dir, "", nil, func(relative string) error {
		stem := stemOf(relative)
		file := &modelFile{name: nameOf(stem), isClass: kind == "class", path: filepath.Join(dir, relative), stem: stem}
		if other, taken := c.byName[file.name]; taken {
			return fmt.Errorf("%s %s is defined twice, in %s and %s", kind, file.name, other.path, file.path)
		}
		file.read = sync.OnceValues(func() (*entity, error) {
			data, err := os.ReadFile(file.path)
			if err != nil {
				return nil, err
			}
			return s.parseEntity(file, data)
		})
		c.files, c.byName[file.name] = append(c.files, file), file
		return nil
	})
	return c, err
}

// eachFile visits the YAML files below base/relative as Python's os.walk does: unsorted, and a directory's own first.
// It follows symbolic links, except to a directory that it is in.
func eachFile(base, relative string, above []os.FileInfo, visit func(relative string) error) error {
	dir := filepath.Join(base, relative)
	self, err := os.Stat(dir)
	if err != nil || slices.ContainsFunc(above, func(other os.FileInfo) bool { return os.SameFile(self, other) }) {
		return err
	}
	entries, err := readUnsorted(dir)
	if err != nil {
		return err
	}
	var below []string
	for _, entry := range entries {
		name, isDir := entry.Name(), entry.IsDir()
		if entry.Type()&os.ModeSymlink != 0 {
			target, err := os.Stat(filepath.Join(dir, name))
			isDir = err == nil && target.IsDir()
		}
		switch ext := filepath.Ext(name); {
		case isDir && name[0] != '.' && name != "CVS" && name != "SCCS":
			below = append(below, name)
		case !isDir && (ext == ".yml" || ext == ".yaml"):
			if err := visit(filepath.Join(relative, name)); err != nil {
				return err
			}
		}
	}
	for _, name := range below {
		if err := eachFile(base, filepath.Join(relative, name), append(above, self), visit); err != nil {
			return err
		}
	}
	return nil
}

func readUnsorted(path string) ([]os.DirEntry, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.ReadDir(-1)
}

func stemOf(path string) string {
	return filepath.ToSlash(strings.TrimSuffix(path, filepath.Ext(path)))
}

func className(stem string) string {
	return strings.ReplaceAll(strings.TrimSuffix(stem, "/init"), "/", ".")
}
