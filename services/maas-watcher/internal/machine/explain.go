package machine

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/services/maas-watcher/internal/fleet"
)

// failures are the statuses in which an operation ends badly, and the scripts that can say why.
var failures = map[maas.Status]struct {
	reason  string
	results maas.ResultSet
}{
	maas.FailedCommissioning: {reasonCommissioning, maas.CommissioningResults},
	maas.FailedTesting:       {reasonTesting, maas.TestingResults},
	maas.FailedDeployment:    {reasonDeployment, maas.InstallationResults},
	maas.FailedReleasing:     {reason: reasonRelease},
	maas.FailedDiskErasing:   {reason: reasonRelease},
}

// stuck fails the try of a machine that will not reach the goal by itself.
func (l *look) stuck(ctx context.Context, goal string) error {
	m := l.machine
	if failure, failed := failures[m.Status]; failed {
		return l.fail(failure.reason, "%s", l.describe(ctx))
	}
	if (m.Status == maas.New || m.Status == maas.Allocated) && strings.Contains(m.StatusMessage, "BMC") {
		return l.fail(reasonBMC, "back to %s", l.describe(ctx))
	}
	var advice string
	switch m.Status {
	case maas.New:
		advice = "; nothing is commissioning it, which a retry of maas.wait would"
	case maas.Deployed, maas.Deploying:
		advice = "; set ignore_deployed_machines to leave such machines alone"
	case maas.Ready:
		advice = "; nothing is deploying it"
	default:
		if reason := fleet.Reason(m); reason != "" {
			advice = "; MAAS says: " + reason
		}
	}
	return l.fail(reasonWrongStatus, "%s, which does not lead to %s%s", m.Status, goal, advice)
}

// describe is explain without what cannot be read: the status is certain all the same.
func (l *look) describe(ctx context.Context) string {
	text, err := l.explain(ctx)
	if err != nil {
		l.task.Log.Warn().Err(err).Msg("cannot read the results of the machine's scripts")
	}
	return text
}

// explain returns the status with MAAS's reason, and the last words of the script that failed.
func (l *look) explain(ctx context.Context) (string, error) {
	m := l.machine
	text := m.Status.String()
	if reason := strings.TrimPrefix(fleet.Reason(m), "Marking node failed - "); reason != "" {
		text += ": " + reason
	}
	results := failures[m.Status].results
	if results == "" {
		return text, nil
	}
	scripts, err := l.client.FailedScripts(ctx, m.SystemID, results)
	if len(scripts) == 0 {
		return text, err
	}
	s := scripts[0]
	return fmt.Sprintf("%s; %s %s: %s", strings.TrimSuffix(text, "."), s.Name, strings.ToLower(s.StatusName),
		cmp.Or(lastLines(string(s.Output)), "no output")), nil
}

// credential matches a line that may show one. An installer's log can hold its whole configuration.
var credential = regexp.MustCompile(`(?i)passw|power_pass|secret|token|consumer_key|oauth|k_g`)

const quotedLines = 3

// lastLines returns the end of a script's output on one line, fit for a report and for a terminal.
func lastLines(output string) string {
	lines := strings.FieldsFunc(strings.ToValidUTF8(output, "?"), func(r rune) bool { return r == '\n' || r == '\r' })
	var last []string
	for i := len(lines) - 1; i >= 0 && len(last) < quotedLines; i-- {
		line := strings.Join(strings.FieldsFunc(lines[i], func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
		if credential.MatchString(line) {
			line = "(a line that may hold a secret)"
		}
		if line != "" {
			last = append([]string{maas.Excerpt(line, 200)}, last...)
		}
	}
	return strings.Join(last, " | ")
}
