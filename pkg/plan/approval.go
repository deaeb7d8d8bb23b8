package plan

import (
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// Approval says when a stage waits for a person. With the zero value, it never does.
type Approval struct {
	// Start makes the stage wait before its first target, and Batches before each batch after the first.
	Start   bool `json:"start,omitempty"`
	Batches bool `json:"batches,omitempty"`
	// Timeout is how long a request may stay open before the run stops. Zero means no limit.
	Timeout time.Duration `json:"timeout,omitempty"`
	// NotByStarter keeps the users who started the run, or a run that it retries, from approving.
	NotByStarter bool `json:"not_by_starter,omitempty"`
}

// Asks tells whether the stage waits for a person at all.
func (a Approval) Asks() bool { return a.Start || a.Batches }

// Covers tells whether a asks for at least as much as other. A timeout approves nothing, so it does not count.
func (a Approval) Covers(other Approval) bool {
	return (a.Start || !other.Start) && (a.Batches || !other.Batches) && (a.NotByStarter || !other.NotByStarter)
}

// HasApproval tells whether any stage waits for a person.
func (p *Plan) HasApproval() bool {
	return slices.ContainsFunc(p.Stages, func(s Stage) bool { return s.Approval.Asks() })
}

// NeedsSecondPerson tells whether any stage has not_by_starter.
func (p *Plan) NeedsSecondPerson() bool {
	return slices.ContainsFunc(p.Stages, func(s Stage) bool { return s.Approval.NotByStarter })
}

// approval reads the key approval of a stage that has the given batches.
func (p *parser) approval(n *yaml.Node, serial []Batch) (a Approval) {
	at := n
	if n != nil && n.Kind == yaml.MappingNode {
		before := p.failures
		f := p.fields(n, "approval", "at", "timeout", "not_by_starter")
		p.refuseEmptyKeys(n, "approval")
		a.Timeout = p.duration(f["timeout"], "timeout", time.Second)
		a.NotByStarter = p.flag(f["not_by_starter"], "not_by_starter")
		at = f["at"]
		if at == nil && len(n.Content) > 0 && p.failures == before {
			p.fail(n, "approval needs at, as in {at: start, timeout: 4h}")
		}
	}
	for _, item := range items(at) {
		switch strings.ToLower(p.text(item, "approval")) {
		case "start":
			a.Start = true
		case "batches":
			a.Batches = true
		default:
			p.fail(item, "approval must be start, batches or [start, batches], not %.40q", item.Value)
		}
	}
	if a.Batches && (len(serial) == 0 || serial[0] == Batch{} || serial[0].Percent == "100") {
		p.fail(n, "approval: batches asks before each batch after the first, so it needs a serial that makes several "+
			"batches. To ask before the stage, write approval: start")
	}
	return a
}

// warnAboutApproval warns of a stage that would never ask, because its first batch takes all of its targets.
func (p *parser) warnAboutApproval() {
	for i, s := range p.plan.Stages {
		if !s.Approval.Batches || s.Approval.Start || len(s.Unanswered) > 0 || p.failed() {
			continue
		}
		if len(s.Targets)-len(s.Ignored) <= max(s.Serial[0].Count, 1) {
			p.warn(p.stages[i].fields["approval"], "stage %s will ask for no approval, because its first batch takes all of "+
				"its targets. To ask before that batch too, write approval: [start, batches]", s.Name)
		}
	}
}
