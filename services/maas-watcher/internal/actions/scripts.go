package actions

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

// unfinishedResults maps each status in which scripts run to the results of those scripts.
var unfinishedResults = map[maas.Status]maas.ResultSet{
	maas.Commissioning: maas.CommissioningResults,
	maas.Testing:       maas.TestingResults,
	maas.Deploying:     maas.InstallationResults,
}

// credentialValue matches a line that gives a credential a value, as in "token_secret: x" or "--password x". Such a line
// may hold a key of the machine or its BMC, which muster does not know and so cannot mask. A line that only mentions a
// credential, such as "invalid token", does not match.
var credentialValue = regexp.MustCompile(
	`(?i)(` + credentialWords + `)[\w-]*\\*["']?\s*[:=]|--[\w-]*(` + credentialWords + `)`)

// savedOutput identifies script results that a try has written to its output text. A retry can see two installations: the
// failed one that it releases, and the one that it starts.
type savedOutput struct {
	results   maas.ResultSet
	afterOurs bool // the try had started its operation
}

// saveOutput writes the output of scripts to the try's output text, unless an earlier look has done so.
func (l *look) saveOutput(results maas.ResultSet, scripts []maas.Script) {
	key := savedOutput{results, l.started}
	if len(scripts) == 0 || l.saved == key {
		return
	}
	l.saved = key
	out := l.task.Text()
	for _, s := range scripts {
		fmt.Fprintf(out, "[%s] %s, of a machine that is %s\n", strings.ToLower(s.StatusName), s.Name, l.machine.Status)
		if s.ExitStatus != nil {
			fmt.Fprintf(out, "exit code: %d\n", *s.ExitStatus)
		}
		for line := range strings.Lines(string(s.Output)) {
			if credentialValue.MatchString(line) {
				line = hiddenLine
			}
			fmt.Fprintln(out, strings.TrimSuffix(line, "\n"))
		}
	}
}

// saveOutputOnTimeout writes to the try's output text what MAAS has so far from the machine's scripts or its installer.
// It does nothing until the try has timed out.
func (l *look) saveOutputOnTimeout(ctx context.Context) {
	results, running := unfinishedResults[l.machine.Status]
	if !running || !l.task.Last() || l.task.NoLog() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	scripts, err := l.client.ScriptsSoFar(ctx, l.machine.SystemID, results)
	if err != nil {
		l.task.Log.Warn().Err(err).Msg("cannot read the results of the machine's scripts")
	}
	l.saveOutput(results, scripts)
}
