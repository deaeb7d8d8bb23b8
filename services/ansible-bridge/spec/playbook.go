package spec

import (
	"cmp"
	"maps"
	"math"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
)

// Playbook runs a playbook, limited to the target. Targets that are ready at the same time share one Ansible process, and
// each gets its own result. A target succeeds if the playbook has run to its end for that host, and no task has failed
// there.
//
// A target has changed if any of its tasks reports a change, even a task that then fails. `muster logs` shows the host's
// tasks, errors and `debug` output, except for tasks with `no_log`. `--check` is Ansible's check mode, and adds the diffs
// to the logs.
var Playbook = action.Spec[PlaybookParams]{
	Name: "ansible.playbook", Service: service, Effect: action.Changes, TogetherIf: "together", Timeout: time.Hour,
	Outputs: []string{FailedTaskOutput}, PlanReasons: []string{ReasonUnmatched},
}

// PlaybookParams are the parameters of ansible.playbook.
type PlaybookParams struct {
	// Playbook is the path of a .yml or .yaml file within the setting ansible.dir. It is required. A symbolic link that
	// leads outside is refused. To run a collection's playbook, import it from your own.
	Playbook string `json:"playbook"`
	// Vars holds extra variables. Ansible never evaluates them as templates. A value may be {secret: NAME}.
	Vars map[string]any `json:"vars"`
	// Tags runs only the tasks with these tags. It cannot list `never`.
	Tags []string `json:"tags"`
	// SkipTags leaves out the tasks with these tags. It cannot list `always` or `tagged`.
	SkipTags []string `json:"skip_tags"`
	// Together runs all of the stage's targets in one process, for run_once and for plays that span hosts. Such a stage
	// cannot be in a block. It cannot have `serial`, `concurrency`, `max_unavailable`, `retries`, or parameters that
	// differ by target. The stage waits for all of its targets that are not lost. `muster retry` runs only the failed
	// targets, unless you add `--from` and `--limit`.
	Together bool `json:"together"`
}

var (
	playbookPath = regexp.MustCompile(`^(\w[\w.+ -]*/)*\w[\w.+ -]*\.ya?ml$`)
	tagName      = regexp.MustCompile(`^\w[\w.:/+ -]*$`)
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

// Ansible's own variables decide which machine it connects to, and which programs it runs there and on the control host. So
// a plan may set none of them.
var (
	reservedPrefixes = []string{"ansible_", "inventory_", "_"}
	reservedNames    = []string{
		"discovered_interpreter_python", "environment", "group_names", "groups", "hostvars", "lookup", "omit", "play_hosts",
		"playbook_dir", "q", "query", "role_name", "role_names", "role_path", "vars",
	}
)

// Validate checks the parameters.
func (p *PlaybookParams) Validate() error {
	if p.Playbook == "" {
		return action.BadKey("playbook", "is missing")
	}
	if p.Playbook = path.Clean(p.Playbook); !playbookPath.MatchString(p.Playbook) {
		return action.BadKey("playbook", "must be the path of a .yml or .yaml file within ansible.dir, such as site.yml")
	}
	return cmp.Or(
		checkTags("tags", p.Tags, "never"), checkTags("skip_tags", p.SkipTags, "always", "tagged"), checkVars(p.Vars),
	)
}

// Needs returns what the allow lists must permit.
func (p *PlaybookParams) Needs() map[string][]string {
	return map[string][]string{"extra_vars": slices.Sorted(maps.Keys(p.Vars))}
}

// checkTags refuses the tags that would override a playbook's author, who has said that a task must never run, or must
// always run.
func checkTags(key string, tags []string, refused ...string) error {
	for _, tag := range tags {
		switch {
		case !tagName.MatchString(tag):
			return action.BadKey(key, "%.80q is not a tag; write several tags as a list, such as [config, restart]", tag)
		case slices.Contains(refused, strings.TrimSpace(tag)):
			return action.BadKey(key, "cannot have %s, which would override the tag %s; name the tasks' other tags",
				strings.TrimSpace(tag), refused[0])
		}
	}
	return nil
}

func checkVars(vars map[string]any) error {
	if _, isReference := action.AsReference(vars); isReference {
		return nil // the worker checks the map that it refers to
	}
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		hasPrefix := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
		switch {
		case !variableName.MatchString(name):
			return action.BadKey("vars", "%.80q is not the name of a variable", name)
		case slices.Contains(reservedNames, name), slices.ContainsFunc(reservedPrefixes, hasPrefix):
			return action.BadKey("vars", "%.80s is reserved for Ansible, so a plan cannot set it; set it in the inventory", name)
		case holds(vars[name], hasMarker):
			return action.BadKey("vars", "%.80s has a key that starts with __ansible, which Ansible would decode", name)
		case holds(vars[name], isInexact):
			return action.BadKey("vars", "%.80s has a number that is too large to pass on exactly; put it in quotes", name)
		}
	}
	return nil
}

// holds tells whether a value, or any value within it, matches.
func holds(value any, matches func(any) bool) bool {
	items, _ := value.([]any)
	if object, isObject := value.(map[string]any); isObject {
		items = slices.Collect(maps.Values(object))
	}
	return matches(value) || slices.ContainsFunc(items, func(item any) bool { return holds(item, matches) })
}

func hasMarker(value any) bool {
	object, _ := value.(map[string]any)
	for key := range object {
		if strings.HasPrefix(key, "__ansible") {
			return true
		}
	}
	return false
}

func isInexact(value any) bool {
	number, _ := value.(float64)
	return math.Abs(number) >= 1<<53
}
