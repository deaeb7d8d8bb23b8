// Package threshold decides whether too many members of a group have failed, and whether that could still happen.
//
// A breach is permanent: a rule stays breached whether the unfinished members succeed, fail or are ignored. So a verdict
// does not depend on the order of events. An empty group breaches no rule.
package threshold

import (
	"fmt"
	"slices"
	"sort"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// Tally counts the members of a group by status.
type Tally struct {
	Unfinished, Succeeded, Failed, Skipped int
}

// Add counts n more members with a status. Ignored members are not counted.
func (t *Tally) Add(status api.Status, n int) {
	switch status {
	case api.Succeeded:
		t.Succeeded += n
	case api.Failed:
		t.Failed += n
	case api.Skipped:
		t.Skipped += n
	case api.Ignored:
	default:
		t.Unfinished += n
	}
}

// Total is the size of the group.
func (t Tally) Total() int { return t.Unfinished + t.Succeeded + t.Failed + t.Skipped }

// Status sums the group up as one status. For example, a hypervisor counts as failed if any of its VMs has failed.
func (t Tally) Status() api.Status {
	switch {
	case t.Failed > 0:
		return api.Failed
	case t.Unfinished > 0:
		return api.Running
	case t.Succeeded > 0:
		return api.Succeeded
	case t.Skipped > 0:
		return api.Skipped
	}
	return api.Ignored
}

// Rule is one limit on the failures in a group.
type Rule interface {
	Breached(Tally) bool
	// Explain describes a breach. noun is what the tally counts, in the plural.
	Explain(t Tally, noun string) string
}

// Safe tells whether the rule would hold even if every unfinished member failed.
func Safe(rule Rule, t Tally) bool {
	t.Failed, t.Unfinished = t.Failed+t.Unfinished, 0
	return !rule.Breached(t)
}

// Allowed returns the largest total number of failures that breaches none of the rules. It ignores how many members have
// failed so far.
func Allowed(t Tally, rules ...Rule) int {
	open := t.Total() - t.Skipped
	return sort.Search(open, func(n int) bool {
		worse := Tally{Failed: n + 1, Succeeded: open - n - 1, Skipped: t.Skipped}
		return slices.ContainsFunc(rules, func(rule Rule) bool { return rule.Breached(worse) })
	})
}

// MaxPercent is breached when more than this percentage of the group has failed.
type MaxPercent plan.Percent

// Breached implements Rule.
func (p MaxPercent) Breached(t Tally) bool {
	return t.Failed > 0 && t.Failed > plan.Percent(p).Of(t.Total())
}

// Explain implements Rule.
func (p MaxPercent) Explain(t Tally, noun string) string {
	return fmt.Sprintf("%d of %d %s failed, and %s%% allows %d", t.Failed, t.Total(), noun, p, plan.Percent(p).Of(t.Total()))
}

// MaxFailures is breached when more than this number of members have failed.
type MaxFailures int

// Breached implements Rule.
func (n MaxFailures) Breached(t Tally) bool { return t.Failed > int(n) }

// Explain implements Rule.
func (n MaxFailures) Explain(t Tally, noun string) string {
	return fmt.Sprintf("%d of %d %s failed, and max_failures allows %d", t.Failed, t.Total(), noun, n)
}

// MinSucceeded is breached when fewer than this number of members can still succeed. In a group that is smaller than the
// number, every member must succeed.
type MinSucceeded int

// Breached implements Rule.
func (n MinSucceeded) Breached(t Tally) bool {
	return t.Succeeded+t.Unfinished < min(int(n), t.Total())
}

// Explain implements Rule.
func (n MinSucceeded) Explain(t Tally, noun string) string {
	if left := t.Succeeded + t.Unfinished; left > 0 {
		return fmt.Sprintf("only %d of %d %s can succeed, and %d must", left, t.Total(), noun, min(int(n), t.Total()))
	}
	return fmt.Sprintf("none of its %s can succeed", noun)
}

// NotAllFailed is breached when every member has failed. It differs from MinSucceeded(1) for a group that has no success
// but has a skipped member, such as a target that failed an earlier stage. Such a group does not breach NotAllFailed.
type NotAllFailed struct{}

// Breached implements Rule.
func (NotAllFailed) Breached(t Tally) bool { return t.Failed > 0 && t.Failed == t.Total() }

// Explain implements Rule.
func (NotAllFailed) Explain(t Tally, noun string) string {
	return fmt.Sprintf("%d of %d %s failed, which is the whole batch", t.Failed, t.Total(), noun)
}
