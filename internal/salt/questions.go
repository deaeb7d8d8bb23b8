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

// Ping returns those of the minions that answer.
func (c *Client) Ping(ctx context.Context, minions ...string) (map[string]bool, error) {
	answers, err := ask[bool](ctx, c, minions, lowstate{"fun": "test.ping"})
	maps.DeleteFunc(answers, func(_ string, up bool) bool { return !up })
	return answers, err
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

// Running returns what each minion is working on. Those that do not answer are left out.
func (c *Client) Running(ctx context.Context, minions ...string) (map[string][]Process, error) {
	return ask[[]Process](ctx, c, minions, lowstate{"fun": "saltutil.running"})
}

// Pillar holds values by paths such as salt:control:cluster. One that is not there is an empty string.
type Pillar map[string]json.RawMessage

// Pillar returns some of each minion's pillar values, unmasked. Minions that do not answer are left out.
func (c *Client) Pillar(ctx context.Context, minions []string, paths ...string) (map[string]Pillar, error) {
	return ask[Pillar](ctx, c, minions, lowstate{
		"fun": "pillar.item", "arg": paths, "kwarg": map[string]any{"unmask": true},
	})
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
	return slices.DeleteFunc(ids, func(id string) bool { return verdicts[id].Ret == false }), err
}

// ask calls a quick function, and keeps the answers that are a T. Depending on Salt's version,
// a silent minion is absent, false or a sentence.
func ask[T any](ctx context.Context, c *Client, minions []string, low lowstate) (map[string]T, error) {
	low["tgt_type"], low["tgt"] = "list", minions
	raw, err := c.local(ctx, low)
	answers := make(map[string]T, len(raw))
	for id, data := range raw {
		var value *T
		if json.Unmarshal(data, &value) == nil && value != nil {
			answers[id] = *value
		}
	}
	return answers, err
}

func (c *Client) local(ctx context.Context, low lowstate) (answers map[string]json.RawMessage, err error) {
	low["client"], low["timeout"], low["gather_job_timeout"] = "local", answerSeconds, gatherSeconds
	err = c.run(ctx, low, &answers)
	return answers, err
}
