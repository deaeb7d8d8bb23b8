// Package manifest reads Kubernetes objects from files as people keep them, and names them as targets.
// Its errors quote no value from a file, which may hold a Secret.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// What one path may hold. The API server takes no larger object.
const (
	maxObjectBytes = 3 << 20
	maxTotalBytes  = 64 << 20
	maxObjects     = 10_000
)

// Object is one object of a manifest.
type Object struct {
	// Target is its name as a target, and Labels are that target's.
	Target string
	Labels map[string]string
	// Text is the object alone, as JSON. It is the same however the file was laid out.
	Text []byte

	APIVersion, Kind, Namespace, Name string

	line int
}

func (o Object) group() string {
	if group, _, ok := strings.Cut(o.APIVersion, "/"); ok {
		return group
	}
	return ""
}

// Load returns the objects of a file, or of the .yaml, .yml and .json files in and below a directory, in the order of
// their paths and then of their lines. There may be none.
func Load(path string) ([]Object, error) {
	files, err := find(path)
	if err != nil {
		return nil, err
	}
	var (
		objects []Object
		faults  []error
		total   int
		defined = map[[4]string]string{}
	)
	for _, file := range files {
		data, err := read(file, maxTotalBytes-total+1)
		if err != nil {
			return nil, err
		}
		found, fault := parse(data, maxTotalBytes-total)
		if fault != nil {
			faults = append(faults, fmt.Errorf("%s:%d: %s", file, fault.Line, fault.Message))
		}
		for _, o := range found {
			id, here := [4]string{o.group(), o.Kind, o.Namespace, o.Name}, fmt.Sprintf("%s:%d", file, o.line)
			if first, twice := defined[id]; twice {
				faults = append(faults, fmt.Errorf("%s: %s is already defined at %s", here, o.Target, first))
			}
			defined[id], total = here, total+len(o.Text)
		}
		if objects = append(objects, found...); len(objects) > maxObjects {
			return nil, fmt.Errorf("%s holds more than %d objects", path, maxObjects)
		}
	}
	if len(faults) > 0 {
		return nil, errors.Join(faults...)
	}
	tellApart(objects)
	return objects, nil
}

// Parse returns the object of a text that must hold exactly one.
func Parse(text string) (Object, error) {
	objects, fault := parse([]byte(text), maxTotalBytes)
	if fault != nil {
		return Object{}, fmt.Errorf("line %d: %s", fault.Line, fault.Message)
	}
	if len(objects) != 1 {
		return Object{}, fmt.Errorf("it holds %d objects, not one; {manifests: PATH} makes a target of each", len(objects))
	}
	return objects[0], nil
}

// find leaves out what is hidden, such as .git and the ..data of a mounted volume.
func find(root string) (files []string, _ error) {
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return []string{root}, nil // reading it says what is wrong
	}
	root += string(filepath.Separator) // so that a link to a directory is followed
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		switch hidden := strings.HasPrefix(entry.Name(), "."); {
		case hidden && entry.IsDir():
			return fs.SkipDir
		case hidden || entry.IsDir():
		case slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
			if strings.HasPrefix(strings.ToLower(entry.Name()), "kustomization.") {
				return fmt.Errorf("%s: %s", path, renderFirst)
			}
			files = append(files, path)
		}
		return nil
	})
	return files, err
}

func read(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, int64(limit)))
}

// tellApart adds the API group to the names of objects that differ in nothing else, such as a Service and Knative's.
func tellApart(objects []Object) {
	uses := map[string]int{}
	for _, o := range objects {
		uses[o.Target]++
	}
	for i, o := range objects {
		if uses[o.Target] > 1 && o.group() != "" {
			objects[i].Target = TargetName(o.Kind+"."+o.group(), o.Namespace, o.Name)
		}
	}
}
