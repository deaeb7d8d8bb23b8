package salt

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// How long the master waits for a quick function's answers, and then for a sign that the silent are still at work.
const (
	answerSeconds = 5
	gatherSeconds = 2
)

// Answers is what the minions said to one question. A minion that stayed silent is in neither map.
type Answers[T any] struct {
	Values map[string]T
	// Errors holds the words of each minion that answered with an error, as one in blackout mode does.
	Errors map[string]string
}

// Ping asks the minions for a sign of life. Each value is true.
func (c *Client) Ping(ctx context.Context, minions ...string) (Answers[bool], error) {
	return ask[bool](ctx, c, minions, lowstate{"fun": "test.ping"})
}

// Probe returns ErrForbidden if the user may not call a function on minions. The master checks that before it looks
// for the target, and this target is the id of no minion, so nothing runs.
func (c *Client) Probe(ctx context.Context, function string) error {
	low := lowstate{"client": "local_async", "tgt_type": "list", "tgt": []string{"muster-probe.invalid"}, "fun": function}
	if function == "test.ping" { // which tries the other client
		low["client"], low["timeout"] = "local", 1
	}
	return c.run(ctx, low, new(any))
}

// Process is a job that a minion is working on.
type Process struct {
	JID string `json:"jid"`
	// Function is a name, or a list of names for a compound job.
	Function any `json:"fun"`
}

// IsState tells whether the job keeps states from running.
func (p Process) IsState() bool {
	name, _ := p.Function.(string)
	return strings.HasPrefix(name, "state.")
}

// Running returns what each minion is working on.
func (c *Client) Running(ctx context.Context, minions ...string) (Answers[[]Process], error) {
	return ask[[]Process](ctx, c, minions, lowstate{"fun": "saltutil.running"})
}

// Match returns the minions that match a compound target, in order. A minion that answers speaks for itself.
// For one that does not, the master's word is taken, which goes by the grains and pillar that it last saw.
func (c *Client) Match(ctx context.Context, target string) ([]string, error) {
	answers, err := c.local(ctx, lowstate{"tgt_type": "compound", "tgt": target, "fun": "test.ping"})
	if err != nil {
		return nil, err
	}
	ids := slices.Sorted(maps.Keys(answers))
	// A minion that does not match is as silent as a dead one.
	silent := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return string(answers[id]) == "true" })
	if len(silent) == 0 {
		return ids, nil
	}
	// With full_return an answer is an object, and cannot be taken for the false of silence.
	verdicts, err := ask[struct{ Ret any }](ctx, c, silent, lowstate{
		"fun": "match.compound", "kwarg": map[string]any{"tgt": target}, "full_return": true,
	})
	return slices.DeleteFunc(ids, func(id string) bool { return verdicts.Values[id].Ret == false }), err
}

// ask calls a quick function whose answer is a T. Any other answer is the minion's error.
func ask[T any](ctx context.Context, c *Client, minions []string, low lowstate) (Answers[T], error) {
	low["tgt_type"], low["tgt"] = "list", minions
	raw, err := c.local(ctx, low)
	answers := Answers[T]{Values: make(map[string]T, len(raw)), Errors: map[string]string{}}
	for id, data := range raw {
		var value T
		switch {
		case isSilence(data):
		case json.Unmarshal(data, &value) == nil:
			answers.Values[id] = value
		default:
			answers.Errors[id] = errorText(data)
		}
	}
	return answers, err
}

// isSilence knows the master's ways to list a minion that did not answer, which depend on Salt's version.
func isSilence(answer json.RawMessage) bool {
	text := string(answer)
	return text == "false" || text == "null" || strings.HasPrefix(text, `"Minion did not return`)
}

// errorText keeps the last line of a traceback. It quotes only text, since a structure could hold pillar values.
func errorText(answer json.RawMessage) string {
	var text string
	if json.Unmarshal(answer, &text) != nil || strings.TrimSpace(text) == "" {
		return "its answer is not in the expected form"
	}
	if text = strings.TrimSpace(text); strings.Contains(text, traceback) {
		return text[strings.LastIndex(text, "\n")+1:]
	}
	return text
}

func (c *Client) local(ctx context.Context, low lowstate) (answers map[string]json.RawMessage, err error) {
	low["client"], low["timeout"], low["gather_job_timeout"] = "local", answerSeconds, gatherSeconds
	err = c.run(ctx, low, &answers)
	return answers, err
}
