package inventory

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/textfile"
	"github.com/muster-fleet/muster/internal/text/yamldoc"
)

// ansibleAdvice ends the errors about an inventory that only Ansible itself can read.
const ansibleAdvice = "use the source {ansible: PATTERN}, which asks Ansible itself (see docs/reference/ansible.md)"

var (
	// ignoredName matches the files and directories that Ansible skips in an inventory directory.
	ignoredName = regexp.MustCompile(`^\.|^(host_vars|group_vars|vars_plugins)$` +
		`|(~|\.(pyc|pyo|swp|bak|rpm|md|txt|rst|orig|cfg|retry))$`)
	yamlExtensions = []string{"", ".yml", ".yaml", ".json"}
	// yamlStart matches the start of a YAML or JSON file, but never the start of an INI file.
	yamlStart = regexp.MustCompile(`\A(\s*(#.*)?\n)*\s*(---|\{|[^\s\[;]+:\s)`)
)

// Load reads the inventory in a file or a directory, and the group_vars and host_vars next to it.
func Load(path string) (*Inventory, error) {
	inv, varsDir := newInventory(), path
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		varsDir = filepath.Dir(path)
	}
	if err := walk(path, func(name string) bool { return !ignoredName.MatchString(name) }, inv.readFile, 0); err != nil {
		return nil, err
	}
	if err := inv.resolveGroups(); err != nil {
		return nil, err
	}
	groupVars, hostVars := listVars(filepath.Join(varsDir, "group_vars")), listVars(filepath.Join(varsDir, "host_vars"))
	var err error
	for _, g := range inv.order {
		if g.fromFiles, err = inv.readVars(groupVars, g.name); err != nil {
			return nil, err
		}
	}
	for _, h := range inv.groups[all].members {
		if h.fromFiles, err = inv.readVars(hostVars, h.name); err != nil {
			return nil, err
		}
	}
	return inv, nil
}

// walk calls read for a file, or for each wanted file under a directory, in name order. It follows symbolic links.
func walk(path string, wanted func(name string) bool, read func(path string) error, depth int) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return err
	case !info.IsDir():
		return read(path)
	case depth > 8:
		return fmt.Errorf("%s: directories are nested more than 8 deep", path)
	}
	entries, err := os.ReadDir(path)
	for _, entry := range slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return !wanted(e.Name()) }) {
		if err == nil {
			err = walk(filepath.Join(path, entry.Name()), wanted, read, depth+1)
		}
	}
	return err
}

func isVault(text []byte) bool { return bytes.HasPrefix(text, []byte("$ANSIBLE_VAULT")) }

func (inv *Inventory) readFile(path string) error {
	text, err := textfile.Read(path, maxFileMiB)
	switch extension := strings.ToLower(filepath.Ext(path)); {
	case err != nil:
		return err
	case bytes.HasPrefix(text, []byte("#!")):
		return place{path, 1}.errorf("this is a script, which muster does not run; %s", ansibleAdvice)
	case isVault(text):
		return place{path, 1}.errorf("this file is encrypted; %s", ansibleAdvice)
	case !slices.Contains(yamlExtensions[1:], extension) && !yamlStart.Match(text):
		return inv.readINI(path, string(text))
	}
	root, err := parse(path, text)
	if err != nil {
		return err
	}
	return yamlReader{inv, path}.read(root)
}

func parse(path string, text []byte) (*yaml.Node, error) {
	root, problem := yamldoc.ReadTagged(text)
	if problem != nil {
		return nil, place{path, problem.Line}.errorf("%s", problem.Message)
	}
	return root, nil
}

// listVars maps the name of each entry in a group_vars or host_vars directory to its path. A directory that cannot be
// read counts as empty, because most inventories have none.
func listVars(dir string) map[string]string {
	entries, _ := os.ReadDir(dir)
	paths := map[string]string{}
	for _, entry := range entries {
		paths[entry.Name()] = filepath.Join(dir, entry.Name())
	}
	return paths
}

// readVars reads the variables of a group or host from the first of NAME, NAME.yml, NAME.yaml and NAME.json that
// exists. If that is a directory, each file in it becomes a layer. Later files take precedence, so they come first in
// the result.
func (inv *Inventory) readVars(paths map[string]string, name string) (layers []layer, err error) {
	first := slices.IndexFunc(yamlExtensions, func(extension string) bool { return paths[name+extension] != "" })
	if first < 0 {
		return nil, nil
	}
	wanted := func(name string) bool {
		return name[0] != '.' && !strings.HasSuffix(name, "~") && slices.Contains(yamlExtensions, filepath.Ext(name))
	}
	err = walk(paths[name+yamlExtensions[first]], wanted, func(path string) error {
		text, err := textfile.Read(path, maxFileMiB)
		if err != nil {
			return err
		}
		if isVault(text) {
			layers = append(layers, layer{encrypted: path})
			return nil
		}
		root, err := parse(path, text)
		if err != nil {
			return err
		}
		vars, err := yamlReader{inv, path}.variables(root)
		layers = append(layers, layer{vars: vars})
		return err
	}, 0)
	slices.Reverse(layers)
	return layers, err
}
