package verdicts_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

// recorded is one recorded run of Ansible. Continued is true if the following play ran.
type recorded struct {
	Kind, Note         string
	Hosts, Failed      int
	Unreachable        int
	EarlierFailed      int `json:"earlier_failed"`
	EarlierUnreachable int `json:"earlier_unreachable"`
	Percentage, Serial any
	FailedAt           []int `json:"failed_at"`
	BatchesRun         []int `json:"batches_run"`
	Continued          bool
	Finished           int
}

type answer string

const (
	goesOn  answer = "goes on"
	stops   answer = "stops"
	refuses answer = "refuses the plan"
)

// differences gives muster's answer for the rows, counted from 1, in which it deliberately differs from Ansible.
var differences = map[int]answer{
	24: goesOn,  // 7 of 125 is exactly 5.6%, but rounding makes Ansible stop
	26: refuses, // a percentage of -1, with which Ansible stops a clean run
	27: refuses, // a percentage of 150
	28: refuses, // "abc", which Ansible also refuses
	29: stops,   // muster counts unreachable hosts as failed
	30: stops,
	32: stops,
	48: goesOn, // a fractional serial percentage, which crashes Ansible
	53: stops,  // no host is left, yet Ansible runs the following play
	57: stops,  // Ansible's strategy "free" ignores the limit
}

// plan returns the equivalent muster plan, with the stages "earlier", "play" and "following". A host that fails or is
// unreachable gets a closed port.
func (r recorded) plan(open int) string {
	earlier := r.EarlierFailed + r.EarlierUnreachable
	hosts := []any{}
	for n := 1; n <= r.Hosts; n++ {
		fails := n > earlier && n <= earlier+r.Failed+r.Unreachable
		if len(r.FailedAt) > 0 {
			fails = slices.Contains(r.FailedAt, n)
		}
		port := map[bool]map[string]int{false: {"port": open}, true: {"port": closedPort}}
		with := map[string]any{"earlier": port[n <= earlier], "play": port[fails], "following": port[false]}
		hosts = append(hosts, map[string]any{"name": fmt.Sprint("h", n), "address": "127.0.0.1", "with": with})
	}
	var stages []map[string]any
	for _, name := range []string{"earlier", "play", "following"} {
		stages = append(stages, map[string]any{"name": name, "action": "port.wait", "targets": "all", "timeout": "300ms"})
	}
	stages[0]["barrier"] = true
	stages[1]["max_fail_percentage"], stages[1]["serial"] = r.Percentage, r.Serial
	maps.DeleteFunc(stages[1], func(_ string, value any) bool { return value == nil }) // the recording has null for unset
	stages[1]["ignore_errors"] = strings.Contains(r.Note, "ignore_errors") || strings.Contains(r.Note, "rescued")
	text, _ := json.Marshal(map[string]any{"targets": map[string]any{"all": hosts}, "stages": stages})
	return string(text)
}

func TestAnsiblesRecordedRuns(t *testing.T) {
	var rows []recorded
	readTestdata(t, "max_fail_percentage.json", &rows)
	require.NotEmpty(t, rows)
	for i, row := range rows {
		t.Run(fmt.Sprint(i+1, "_", row.Kind), func(t *testing.T) {
			t.Parallel()
			sh := musterlab.NewShell(t)
			report, code := sh.Report("run", sh.File(row.plan(openPort(t))))
			want, differs := differences[i+1]
			if !differs {
				want = map[bool]answer{true: goesOn, false: stops}[row.Continued]
			}
			require.Equal(t, want, map[int]answer{0: goesOn, 3: goesOn, 1: stops, 2: refuses}[code])
			if want == refuses {
				return
			}
			play, following := report.Stages[1], report.Stages[2]
			if want == stops {
				assert.False(t, slices.ContainsFunc(following.Targets, started), "nobody starts what Ansible would not have")
			} else if !differs {
				assert.Equal(t, row.Finished, following.Succeeded)
				assert.Equal(t, row.Finished < row.Hosts, code == 3, "a tolerated loss has its own exit code")
			}
			if row.Kind == "serial" && !differs {
				assert.Equal(t, row.BatchesRun, batches(play.Targets))
			}
		})
	}
}

func started(t api.Target) bool { return t.Attempts > 0 }

// batches returns the sizes of the batches that ran. A new batch begins with a target that started after the previous
// batch's first target had finished.
func batches(targets []api.Target) (sizes []int) {
	var first api.Target
	for _, t := range slices.DeleteFunc(slices.Clone(targets), func(t api.Target) bool { return !started(t) }) {
		if len(sizes) == 0 || !t.Started.Before(first.Finished) {
			sizes, first = append(sizes, 0), t
		}
		sizes[len(sizes)-1]++
	}
	return sizes
}
