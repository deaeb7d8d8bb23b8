package cli

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/muster-fleet/muster/internal/text/textfile"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// maxFlagBytes is the maximum size of --limit, --set and --var together. They travel in one NATS message, which holds 1 MiB.
const maxFlagBytes = 1_000_000

// flagBytes returns the size of a request that holds only those flags.
func flagBytes(request api.StartRequest) int {
	text, _ := json.Marshal(api.StartRequest{Limit: request.Limit, Set: request.Set, Vars: request.Vars}) // cannot fail
	return len(text)
}

func checkFlagSize(limit string, options api.Options) error {
	request := api.StartRequest{Limit: limit, Set: options.Set, Vars: options.Vars}
	size := flagBytes(request)
	if size <= maxFlagBytes {
		return nil
	}
	advice := "name the targets by their groups, or by patterns"
	if len(limit) < size/2 {
		advice = "put large values in the plan"
	}
	var flags []string
	for flag, length := range map[string]int{"--limit": len(limit), "--set": len(options.Set), "--var": len(options.Vars)} {
		if length > 0 {
			flags = append(flags, flag)
		}
	}
	slices.Sort(flags)
	return api.Errorf(api.CodeBadRequest, "%s would take %s bytes, and at most %s fit in a request; %s",
		english.WordSeries(flags, "and"), humanize.Comma(int64(size)), humanize.Comma(maxFlagBytes), advice)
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
