package cli

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/muster-fleet/muster/internal/text/textfile"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// maxFlagBytes is the maximum size of --limit and --set together. They travel in one NATS message, which holds 1 MiB.
const maxFlagBytes = 1_000_000

// flagBytes returns the size of a request that holds only --limit and --set.
func flagBytes(limit string, set []string) int {
	text, _ := json.Marshal(api.StartRequest{Limit: limit, Set: set}) // cannot fail
	return len(text)
}

func checkFlagSize(limit string, set []string) error {
	size := flagBytes(limit, set)
	if size <= maxFlagBytes {
		return nil
	}
	flags, advice := "--limit", "name the targets by their groups, or by patterns"
	if flagBytes("", set) > size/2 {
		flags, advice = "--set", "put large values in the plan"
	}
	if limit != "" && len(set) > 0 {
		flags = "--limit and --set"
	}
	return api.Errorf(api.CodeBadRequest, "%s would take %s bytes, and at most %s fit in a request; %s",
		flags, humanize.Comma(int64(size)), humanize.Comma(maxFlagBytes), advice)
}

// expandLimit replaces each @FILE in a value of --limit with the names in that file. The file has one name on each line,
// and # starts a comment.
func expandLimit(limit string) (string, error) {
	terms := strings.Split(limit, ",")
	for i, term := range terms {
		if file, ok := strings.CutPrefix(strings.TrimSpace(term), "@"); ok {
			data, err := textfile.Read(file, plan.MaxSize>>20)
			if err != nil {
				return "", fmt.Errorf("--limit: %w", err)
			}
			var names []string
			for line := range strings.Lines(string(data)) {
				line, _, _ = strings.Cut(line, "#")
				names = append(names, strings.Fields(line)...)
			}
			if len(names) == 0 {
				return "", fmt.Errorf("--limit: %s holds no names; write one target on each line", file)
			}
			terms[i] = strings.Join(names, ",") + ","
		}
	}
	return strings.Join(terms, ","), nil
}
