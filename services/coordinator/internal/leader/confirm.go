package leader

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

// checkConfirmed returns a refusal that lists what the work would destroy. It returns nil if the work destroys nothing, if
// the request asks for no confirmation, or if confirm is the token for exactly this list.
//
// The coordinator makes the list, because only it knows the targets that a source gives and the work that a retry keeps.
func (l *leader) checkConfirmed(run *core.Run, work core.Works, confirm string) error {
	if confirm == "" || run.Start().Check {
		return nil
	}
	destroys := map[string]action.Destruction{}
	for _, a := range l.Catalog.Actions() {
		destroys[a.Name] = a.Destroys
	}
	targets := map[string][]string{} // by stage
	for s, t := range work {
		if d := destroys[s.Action]; d.Verb != "" && (d.Unless == "" || string(t.Params(s)[d.Unless]) != "true") {
			targets[s.Name] = append(targets[s.Name], t.Name)
		}
	}
	token := hash(targets)
	if len(targets) == 0 || token == confirm {
		return nil
	}
	var lines []string
	for _, s := range run.Start().Plan.Stages {
		if names := targets[s.Name]; len(names) > 0 {
			lines = append(lines, describeDestruction(s, destroys[s.Action], names))
		}
	}
	refusal := api.Errorf(api.CodeUnconfirmed, "%s", strings.Join(lines, "\n"))
	refusal.Token = token
	return refusal
}

func describeDestruction(s plan.Stage, d action.Destruction, targets []string) string {
	count := english.Plural(len(targets), d.Noun, d.Noun+"s")
	if s.Part == api.PartRollback || s.When != "" || s.Unless != "" {
		return fmt.Sprintf("Stage %s may %s up to %s: %s", s.Name, d.Verb, count, brief.Join(targets, 5))
	}
	return fmt.Sprintf("Stage %s will %s %s: %s", s.Name, d.Verb, count, brief.Join(targets, 5))
}
