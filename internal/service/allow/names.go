package allow

import (
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/text/suggest"
	"github.com/muster-fleet/muster/pkg/action"
)

// glob converts a pattern to a regular expression. Each * matches any number of characters of the given class.
func glob(pattern, class string) string {
	return strings.ReplaceAll(regexp.QuoteMeta(strings.ToValidUTF8(pattern, "?")), `\*`, class+"*")
}

func nameRule(entry string) (rule, error) {
	return regexp.MustCompile("^" + glob(entry, ".") + "$").MatchString, nil
}

// CheckActions returns an error if an entry of the Actions list matches no action or source in the catalogue. Without
// this check, a typing mistake would show only when a run is refused.
func CheckActions(catalog action.Catalog, entries []string) error {
	var known []string
	for _, a := range catalog.Actions() {
		known = append(known, a.Name)
	}
	for _, source := range catalog.Sources() {
		known = append(known, SourcePrefix+source.Name)
	}
	for _, entry := range entries {
		allows, _ := nameRule(entry) // nameRule never fails
		if !slices.ContainsFunc(known, allows) {
			return fmt.Errorf("%.80q matches no action or source%s", entry, suggest.Nearest(entry, known))
		}
	}
	return nil
}

// secretRule applies path.Clean to a name before matching, as the worker does before it opens the file. So bmc/* does not
// allow bmc/../root.
func secretRule(entry string) (rule, error) {
	if !filepath.IsLocal(entry) {
		return nil, fmt.Errorf("%.80q must be a name within the secrets directory, such as bmc or dc1/*", entry)
	}
	if strings.HasSuffix(entry, "/") {
		entry += "*"
	}
	pattern := regexp.MustCompile("^" + glob(path.Clean(entry), ".") + "$")
	return func(name string) bool { return pattern.MatchString(path.Clean(name)) }, nil
}

// modelRule allows a key and everything below it. It does not allow the key's parents, which contain other keys too.
func modelRule(entry string) (rule, error) {
	if slices.Contains(strings.Split(entry, ":"), "") {
		return nil, fmt.Errorf("%.80q must be NODE or NODE:path:to:key, where * stands for any text but a colon", entry)
	}
	return regexp.MustCompile("^" + glob(entry, "[^:]") + "(:|$)").MatchString, nil
}
