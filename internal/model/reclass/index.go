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
	name    string // the name of the node or class
	isClass bool
	path    string // the path that errors show
	stem    string // relative to the nodes or classes directory, with forward slashes and no extension
	read    func() (*entity, error)
	exports exportCache // used only for nodes
}

// catalog lists the files of either the nodes or the classes.
type catalog struct {
	files  []*modelFile // in the order in which the file system lists them
	byName map[string]*modelFile
}

// index lists the node or class files under dir. Each file is parsed when it is first needed.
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

// eachFile visits the YAML files under base/relative in the order of Python's os.walk: unsorted, and a directory's own
// files before its subdirectories. It follows symbolic links, but skips a link to one of the directories being visited,
// which would loop.
func eachFile(base, relative string, ancestors []os.FileInfo, visit func(relative string) error) error {
	dir := filepath.Join(base, relative)
	self, err := os.Stat(dir)
	if err != nil || slices.ContainsFunc(ancestors, func(other os.FileInfo) bool { return os.SameFile(self, other) }) {
		return err
	}
	entries, err := readUnsorted(dir)
	if err != nil {
		return err
	}
	var subdirs []string
	for _, entry := range entries {
		name, isDir := entry.Name(), entry.IsDir()
		if entry.Type()&os.ModeSymlink != 0 {
			target, err := os.Stat(filepath.Join(dir, name))
			isDir = err == nil && target.IsDir()
		}
		switch ext := filepath.Ext(name); {
		case isDir && name[0] != '.' && name != "CVS" && name != "SCCS":
			subdirs = append(subdirs, name)
		case !isDir && (ext == ".yml" || ext == ".yaml"):
			if err := visit(filepath.Join(relative, name)); err != nil {
				return err
			}
		}
	}
	for _, name := range subdirs {
		if err := eachFile(base, filepath.Join(relative, name), append(ancestors, self), visit); err != nil {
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
