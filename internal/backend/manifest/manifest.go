// Package manifest reads Kubernetes objects from YAML and JSON files. It derives a name and labels for each object, so
// that a plan can use the object as a target. Its errors never quote a value from a file, because the file may hold a
// Secret.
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

// Limits on the manifests that one call of Load reads. maxObjectBytes is also the Kubernetes API server's limit.
const (
	maxObjectBytes = 3 << 20
	maxTotalBytes  = 64 << 20
	maxObjects     = 10_000
)

// Object is one Kubernetes object from a manifest.
type Object struct {
	// Target and Labels are the name and the labels by which a plan refers to the object.
	Target string
	Labels map[string]string
	// Text is the object as JSON. It does not depend on how the file was formatted.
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

// Load returns the objects in a file, or in all .yaml, .yml and .json files under a directory. The objects are ordered
// by path, then by line. Finding no objects is not an error.
func Load(path string) ([]Object, error) {
	files, err := findFiles(path)
	if err != nil {
		return nil, err
	}
	var (
		objects  []Object
		problems []error
		total    int
		defined  = map[[4]string]string{}
	)
	for _, file := range files {
		data, err := read(file, maxTotalBytes-total+1)
		if err != nil {
			return nil, err
		}
		found, problem := parse(data, maxTotalBytes-total)
		if problem != nil {
			problems = append(problems, fmt.Errorf("%s:%d: %s", file, problem.Line, problem.Message))
		}
		for _, o := range found {
			id, here := [4]string{o.group(), o.Kind, o.Namespace, o.Name}, fmt.Sprintf("%s:%d", file, o.line)
			if first, repeated := defined[id]; repeated {
				problems = append(problems, fmt.Errorf("%s: %s is already defined at %s", here, o.Target, first))
			}
			defined[id], total = here, total+len(o.Text)
		}
		objects = append(objects, found...)
		if len(objects) > maxObjects {
			return nil, fmt.Errorf("%s holds more than %d objects; split them between several groups", path, maxObjects)
		}
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	disambiguate(objects)
	return objects, nil
}

// Parse reads a manifest that must hold exactly one object.
func Parse(text string) (Object, error) {
	objects, problem := parse([]byte(text), maxTotalBytes)
	if problem != nil {
		return Object{}, fmt.Errorf("line %d: %s", problem.Line, problem.Message)
	}
	if len(objects) != 1 {
		return Object{}, fmt.Errorf("the text holds %d objects, not one; use {manifests: PATH} to make each object a target",
			len(objects))
	}
	return objects[0], nil
}

// findFiles lists the manifest files under root. It skips hidden files and directories, such as .git and the ..data
// directory of a mounted volume.
func findFiles(root string) (files []string, _ error) {
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return []string{root}, nil // if Stat failed, reading the file will report the error
	}
	root += string(filepath.Separator) // makes WalkDir follow root if it is a link to a directory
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
				return fmt.Errorf("%s: %s", path, kustomizeAdvice)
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

// disambiguate adds the API group to the target names that would otherwise be equal. For example, a core Service and a
// Knative Service can have the same namespace and name.
func disambiguate(objects []Object) {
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
