package salt

import (
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
)

const (
	// answerSeconds is how long the master waits for the minions to answer a query.
	answerSeconds = 5
	// gatherSeconds is an extra wait after answerSeconds. During it, the master asks the minions that have not answered
	// whether they are still working on the query.
	gatherSeconds = 2
)

// Answers holds the minions' answers to one query, by minion id. A minion that did not answer is in neither map.
type Answers[T any] struct {
	Values map[string]T
	// Errors holds the answer of each minion that answered with an error, for example because it is in blackout mode.
	Errors map[string]*Return
}

// Ping calls test.ping on the minions. Each minion that answers has the value true.
func (c *Client) Ping(ctx context.Context, minions ...string) (Answers[bool], error) {
	return ask[bool](ctx, c, minions, lowstate{"fun": "test.ping"})
}

// Probe returns ErrForbidden if the user is not allowed to call a function on minions. The function never runs: Probe
// targets a minion id that does not exist, and the master checks the permission before it resolves the target.
func (c *Client) Probe(ctx context.Context, function string) error {
	low := lowstate{"client": "local_async", "tgt_type": "list", "tgt": []string{"muster-probe.invalid"}, "fun": function}
	if function == "test.ping" { // also check that salt-api has its "local" client enabled
		low["client"], low["timeout"] = "local", 1
	}
	return c.run(ctx, low, new(any))
}

// Process is a job that a minion is running.
type Process struct {
	JID string `json:"jid"`
	// Function is the function's name, or a list of names for a compound job.
	Function any `json:"fun"`
	// Args holds the positional arguments, and then one map of the keyword arguments if there are any.
	Args any `json:"arg"`
}

// Runs reports whether the job has the call's function and arguments.
func (p Process) Runs(c Call) bool {
	var args []any
	var kwargs map[string]any
	if json.Unmarshal([]byte(c.args), &args) != nil || json.Unmarshal([]byte(c.kwargs), &kwargs) != nil {
		return false
	}
	if len(kwargs) > 0 {
		kwargs["__kwarg__"] = true
		args = append(args, kwargs)
	}
	return p.Function == c.function && reflect.DeepEqual(p.Args, args)
}

// IsState reports whether the job is a state.* function. While such a job runs, the minion refuses to apply other
// states.
func (p Process) IsState() bool {
	name, _ := p.Function.(string)
	return strings.HasPrefix(name, "state.")
}

// MayWrite reports whether the job might be changing its host. That is any job but those that ask how a minion is doing.
func (p Process) MayWrite() bool {
	name, _ := p.Function.(string)
	return !slices.Contains([]string{"test.ping", "saltutil.running", "saltutil.find_job"}, name)
}

// Running returns the jobs that each minion is running.
func (c *Client) Running(ctx context.Context, minions ...string) (Answers[[]Process], error) {
	return ask[[]Process](ctx, c, minions, lowstate{"fun": "saltutil.running"})
}

// Match returns the sorted ids of the minions that match a compound target. A live minion decides for itself whether it
// matches. For a minion that does not answer, the master decides from the grains and pillar in its cache.
func (c *Client) Match(ctx context.Context, target string) ([]string, error) {
	answers, err := c.local(ctx, lowstate{"tgt_type": "compound", "tgt": target, "fun": "test.ping"})
	if err != nil {
		return nil, err
	}
	ids := slices.Sorted(maps.Keys(answers))
	// A minion may have ignored the ping because it is down, or because it does not match after all. Ask each silent
	// minion directly to tell the two cases apart.
	silent := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return string(answers[id]) == "true" })
	if len(silent) == 0 {
		return ids, nil
	}
	// Some Salt versions report a silent minion as false. full_return wraps a real answer in an object, so that "does not
	// match" cannot be confused with "did not answer".
	verdicts, err := ask[struct{ Ret any }](ctx, c, silent, lowstate{
		"fun": "match.compound", "kwarg": map[string]any{"tgt": target}, "full_return": true,
	})
	return slices.DeleteFunc(ids, func(id string) bool { return verdicts.Values[id].Ret == false }), err
}

// ask calls a fast function on the minions, and decodes each answer as a T. An answer that is not a T goes into
// Answers.Errors.
func ask[T any](ctx context.Context, c *Client, minions []string, low lowstate) (Answers[T], error) {
	low["tgt_type"], low["tgt"] = "list", minions
	raw, err := c.local(ctx, low)
	answers := Answers[T]{Values: make(map[string]T, len(raw)), Errors: map[string]*Return{}}
	for id, data := range raw {
		var value T
		switch {
		case isNoAnswer(data):
		case json.Unmarshal(data, &value) == nil:
			answers.Values[id] = value
		default:
			answers.Errors[id] = &Return{Value: data}
		}
	}
	return answers, err
}

// isNoAnswer reports whether the value is the master's placeholder for a minion that did not answer. The placeholder
// depends on Salt's version.
func isNoAnswer(answer json.RawMessage) bool {
	text := string(answer)
	return text == "false" || text == "null" || strings.HasPrefix(text, `"Minion did not return`)
}

// local runs a command with Salt's local client, which waits for the minions' answers.
func (c *Client) local(ctx context.Context, low lowstate) (answers map[string]json.RawMessage, err error) {
	low["client"], low["timeout"], low["gather_job_timeout"] = "local", answerSeconds, gatherSeconds
	err = c.run(ctx, low, &answers)
	return answers, err
}
