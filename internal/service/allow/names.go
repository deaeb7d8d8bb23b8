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

// glob returns the expression for a pattern in which * stands for any run of the given characters.
func glob(pattern, characters string) string {
	return strings.ReplaceAll(regexp.QuoteMeta(strings.ToValidUTF8(pattern, "?")), `\*`, characters+"*")
}

func actionRule(entry string) (rule, error) {
	return regexp.MustCompile("^" + glob(entry, ".") + "$").MatchString, nil
}

// CheckActions refuses an entry of the list Actions that matches nothing in the catalogue. Otherwise a typing mistake
// would show only when a run is refused.
func CheckActions(catalog action.Catalog, entries []string) error {
	var known []string
	for _, a := range catalog.Actions() {
		known = append(known, a.Name)
	}
	for _, source := range catalog.Sources() {
		known = append(known, SourcePrefix+source.Name)
	}
	for _, entry := range entries {
		allows, _ := actionRule(entry) // it accepts any text
		if !slices.ContainsFunc(known, allows) {
			return fmt.Errorf("%.80q matches no action or source%s", entry, suggest.Nearest(entry, known))
		}
	}
	return nil
}

// secretRule judges a name as the worker opens it, so that bmc/../root is not among bmc/*.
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

// modelRule allows a key and all that is below it, but nothing above, which would hold other keys too.
func modelRule(entry string) (rule, error) {
	if slices.Contains(strings.Split(entry, ":"), "") {
		return nil, fmt.Errorf("%.80q must be NODE or NODE:path:to:key, where * stands for any text but a colon", entry)
	}
	return regexp.MustCompile("^" + glob(entry, "[^:]") + "(:|$)").MatchString, nil
}
