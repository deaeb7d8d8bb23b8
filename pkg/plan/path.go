package plan

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/text/suggest"
)

// A path is what stands between ${{ and }}, such as target.name. These paths have a value only during a run, as have the
// paths that StagePath accepts.
const (
	PathAddress = "target.address" // known earlier if the plan gives the target an address
	PathFailed  = "target.failed"
	PathRun     = "run.id"
)

const (
	varsPrefix   = "vars."
	labelsPrefix = "target.labels."
	escapeHint   = "to keep ${{ as text, write $${{"
)

var (
	pathSyntax = regexp.MustCompile(`^[\w-]+(\.[\w/:@+-]+)*$`)
	fixedPaths = []string{"target.name", "target.short_name", "target.parent", PathAddress, PathFailed, PathRun}
	// pathForms are shown to a user who has written an unknown path.
	pathForms = append([]string{"vars.NAME", "target.labels.KEY", "stages.NAME.changed", "stages.NAME.outputs.KEY"},
		fixedPaths...)
)

// StagePath splits stages.NAME.outputs.KEY. For stages.NAME.changed, output is empty. ok is false for any other path.
func StagePath(path string) (stage, output string, ok bool) {
	rest, isStage := strings.CutPrefix(path, "stages.")
	if !isStage {
		return "", "", false
	}
	stage, rest, _ = strings.Cut(rest, ".")
	if output, isOutput := strings.CutPrefix(rest, "outputs."); isOutput {
		return stage, output, true
	}
	return stage, "", rest == "changed"
}

// isRunPath tells whether a path's value may come from the run, and so from outside the plan.
func isRunPath(path string) bool {
	return strings.HasPrefix(path, "stages.") || path == PathAddress || path == PathFailed || path == PathRun
}

func checkPath(path string) error {
	_, _, isStage := StagePath(path)
	switch {
	case len(path) > maxLabels || !pathSyntax.MatchString(path): // it is not quoted, since it may be any text
		return errors.New("${{ }} must hold one path, such as vars.site, and no expression; " + escapeHint)
	case isStage, strings.HasPrefix(path, varsPrefix), strings.HasPrefix(path, labelsPrefix),
		slices.Contains(fixedPaths, path):
		return nil
	}
	hint := suggest.Nearest(path, pathForms)
	if !strings.HasSuffix(hint, "?") {
		hint += " And " + escapeHint
	}
	return fmt.Errorf("there is no value %.80s%s", path, hint)
}

// splitText splits a text into literal parts and paths. $${{ becomes the literal ${{.
func splitText(text string) (parts []part, _ error) {
	const maxPerText = 1024
	var literal strings.Builder
	count := 0
	endLiteral := func() {
		if literal.Len() > 0 {
			parts = append(parts, part{Text: literal.String()})
			literal.Reset()
		}
	}
	for {
		before, after, found := strings.Cut(text, "${{")
		literal.WriteString(before)
		text = after
		if !found {
			endLiteral()
			return parts, nil
		}
		if strings.HasSuffix(before, "$") {
			literal.WriteString("{{")
			continue
		}
		path, rest, closed := strings.Cut(after, "}}")
		if !closed {
			return nil, errors.New("this ${{ has no }}; " + escapeHint)
		}
		path, text = strings.TrimSpace(path), rest
		if err := checkPath(path); err != nil {
			return nil, err
		}
		if count++; count > maxPerText {
			return nil, fmt.Errorf("one text may have at most %d ${{ }}", maxPerText)
		}
		endLiteral()
		parts = append(parts, part{Path: path})
	}
}

// Lookup returns the value of a path.
type Lookup func(path string) (any, error)

// lookup returns a Lookup that answers from the target's own description, and passes the other paths on to inRun.
// If t is nil, it passes all paths on.
func (t *Target) lookup(inRun Lookup) Lookup {
	return func(path string) (any, error) {
		var value, what string
		switch label, isLabel := strings.CutPrefix(path, labelsPrefix); {
		case t == nil || (isRunPath(path) && (path != PathAddress || t.Address == "")):
			return inRun(path)
		case path == PathAddress:
			value = t.Address
		case isLabel:
			value, what = t.Labels[label], "label "+label
		case path == "target.parent":
			value, what = t.Parent, "parent"
		case path == "target.short_name":
			value = shortName(t.Name)
		default:
			value = t.Name
		}
		if value == "" {
			return nil, fmt.Errorf("the target has no %.80s", what)
		}
		return value, nil
	}
}

// shortName returns a name up to its first dot. It leaves an IP address whole.
func shortName(name string) string {
	if isIP(name) {
		return name
	}
	short, _, _ := strings.Cut(name, ".")
	return short
}
