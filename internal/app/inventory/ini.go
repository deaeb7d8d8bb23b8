package inventory

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/google/shlex"
)

var (
	lineBreak = regexp.MustCompile(`\r\n?|\n`)
	section   = regexp.MustCompile(`^\[([^:\]\s]+)(?::(\w+))?]\s*(?:#.*)?$`)
	childName = regexp.MustCompile(`^([^:\]\s]+)\s*(?:#.*)?$`)
)

// iniReader reads one INI file.
type iniReader struct {
	*Inventory
	current *group // the group of the current section
	kind    string // the kind of the current section: hosts, vars or children
	// undefined holds the groups that are mentioned but have no section yet, each with the place of its first mention.
	undefined map[*group]place
}

func (inv *Inventory) readINI(file, text string) error {
	r := iniReader{Inventory: inv, current: inv.group(ungrouped, place{file, 1}), kind: "hosts", undefined: map[*group]place{}}
	for i, line := range lineBreak.Split(text, -1) {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' || line[0] == ';' {
			continue
		}
		if err := r.line(line, place{file, i + 1}); err != nil {
			return err
		}
	}
	for _, g := range inv.order {
		if at, ok := r.undefined[g]; ok {
			return at.errorf("group %.80s is used but never defined; if it is meant to be empty, add [%.80[1]s]", g.name)
		}
	}
	return nil
}

// use returns the named group. A new group is recorded as undefined until its own section appears.
func (r *iniReader) use(name string, at place) *group {
	if r.groups[name] == nil {
		r.undefined[r.group(name, at)] = at
	}
	return r.group(name, at)
}

func (r *iniReader) line(line string, at place) error {
	if m := section.FindStringSubmatch(line); m != nil {
		r.current, r.kind = r.use(m[1], at), strings.ToLower(cmp.Or(m[2], "hosts"))
		switch r.kind {
		case "hosts", "children":
			delete(r.undefined, r.current)
		case "vars":
		default:
			return at.errorf("a section header must be [GROUP], [GROUP:vars] or [GROUP:children]")
		}
		return nil
	}
	switch key, value, assigns := strings.Cut(line, "="); {
	case line[0] == '[' && line[len(line)-1] == ']':
		return at.errorf("a section's name must not contain a space")
	case r.kind == "hosts":
		return r.host(line, at)
	case r.kind == "vars" && assigns:
		r.current.inline[strings.TrimSpace(key)] = iniValue(strings.TrimSpace(value), at)
	case r.kind == "vars":
		return at.errorf("a line under [%.80s:vars] must be KEY=VALUE", r.current.name)
	case childName.MatchString(line):
		addChild(r.current, r.use(childName.FindStringSubmatch(line)[1], at))
	default:
		return at.errorf("a line under [%.80s:children] must be the name of one group", r.current.name)
	}
	return nil
}

func (r *iniReader) host(line string, at place) error {
	words, err := shlex.Split(line)
	if err != nil || len(words) == 0 {
		return at.errorf("a quote is not closed on this line")
	}
	if strings.HasSuffix(words[0], ":") {
		return at.errorf("a host's name ends in a colon; if this file is YAML, name it .yml")
	}
	vars := variables{}
	for _, word := range words[1:] {
		key, value, assigns := strings.Cut(word, "=")
		switch {
		case !assigns && isTemplate(line):
			return at.errorf("a value without quotes %s", templateProblem)
		case !assigns:
			return at.errorf("what follows a host's name must be KEY=VALUE; a value with a space needs quotes")
		}
		vars[key] = iniValue(value, at)
	}
	return r.addHosts(r.current, words[0], vars, at)
}
