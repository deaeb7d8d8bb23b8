package actions

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/services/maas-watcher/internal/machines"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// failures maps each failed status to its reason code, and to the script results that can explain the failure.
var failures = map[maas.Status]struct {
	reason  string
	results maas.ResultSet
}{
	maas.FailedCommissioning: {spec.ReasonCommissioning, maas.CommissioningResults},
	maas.FailedTesting:       {spec.ReasonTesting, maas.TestingResults},
	maas.FailedDeployment:    {spec.ReasonDeployment, maas.InstallationResults},
	maas.FailedReleasing:     {reason: spec.ReasonRelease},
	maas.FailedDiskErasing:   {reason: spec.ReasonRelease},
}

// failStuck fails the try because the machine will not reach the goal without intervention.
func (l *look) failStuck(ctx context.Context, goal string) error {
	m := l.machine
	if failure, failed := failures[m.Status]; failed {
		return l.fail(failure.reason, "%s", l.describe(ctx))
	}
	if (m.Status == maas.New || m.Status == maas.Allocated) && strings.Contains(m.StatusMessage, "BMC") {
		return l.fail(spec.ReasonBMC, "the machine went back to %s", l.describe(ctx))
	}
	var advice string
	switch m.Status {
	case maas.New:
		advice = "; nothing is commissioning the machine, but a retry of maas.wait would do so"
	case maas.Deployed, maas.Deploying:
		advice = "; set ignore_deployed_machines to leave such machines alone"
	case maas.Ready:
		advice = "; nothing is deploying the machine"
	default:
		if reason := machines.StatusDetail(m); reason != "" {
			advice = "; MAAS says: " + reason
		}
	}
	return l.fail(spec.ReasonWrongStatus, "the machine is %s, which does not lead to %s%s", m.Status, goal, advice)
}

// describe returns the machine's status and the cause of a failure, as explain does. If the script results cannot be
// read, describe logs the error and returns the text without them.
func (l *look) describe(ctx context.Context) string {
	text, err := l.explain(ctx)
	if err != nil {
		l.task.Log.Warn().Err(err).Msg("cannot read the results of the machine's scripts")
	}
	return text
}

// explain returns the machine's status, MAAS's status message, and the last lines of output from the script that
// failed. It writes the scripts' whole output to the try's output text. If the script results cannot be read, it
// returns the rest of the text along with the error.
func (l *look) explain(ctx context.Context) (string, error) {
	m := l.machine
	text := m.Status.String()
	if reason := strings.TrimPrefix(machines.StatusDetail(m), "Marking node failed - "); reason != "" {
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
	l.saveOutput(results, scripts)
	s := scripts[0]
	text = fmt.Sprintf("%s; %s %s", strings.TrimSuffix(text, "."), s.Name, strings.ToLower(s.StatusName))
	if l.task.NoLog() {
		return text, nil
	}
	return text + ": " + cmp.Or(lastLines(string(s.Output)), "no output"), nil
}

// credential matches a line that may contain a credential. An installer's log can include its whole configuration.
var credential = regexp.MustCompile(`(?i)` + credentialWords)

const (
	credentialWords = `passw|power_pass|secret|token|consumer_key|oauth|k_g`
	hiddenLine      = "(a line that may hold a secret)"
	quotedLines     = 3
)

// lastLines joins the last few lines of a script's output into one line. It removes control characters, and hides lines
// that may contain a credential.
func lastLines(output string) string {
	lines := strings.FieldsFunc(strings.ToValidUTF8(output, "?"), func(r rune) bool { return r == '\n' || r == '\r' })
	var last []string
	for i := len(lines) - 1; i >= 0 && len(last) < quotedLines; i-- {
		line := strings.Join(strings.FieldsFunc(lines[i], func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
		if credential.MatchString(line) {
			line = hiddenLine
		}
		if line != "" {
			last = append([]string{maas.Excerpt(line, 200)}, last...)
		}
	}
	return strings.Join(last, " | ")
}
