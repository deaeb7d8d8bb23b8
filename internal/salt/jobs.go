package salt

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

// How long the master waits for a quick function's answers, and then for a sign that the silent are still at work.
const (
	answerSeconds = 5
	gatherSeconds = 2
)

// Call is an execution function with its arguments. They go by name, since Salt reads a positional a=b as a keyword.
type Call struct {
	Function string
	Args     map[string]any
}

// Return is a minion's answer to a job.
type Return struct {
	Value json.RawMessage `json:"return"`
	Code  int             `json:"retcode"`
}

// JobID returns an id that depends on its arguments alone, so that whoever knows them can find the job again.
// It has the form that Salt's unique_jid gives: a time, an underscore and a number.
func JobID(at time.Time, key string) string {
	sum := sha256.Sum256([]byte(key))
	stamp := strings.Replace(at.UTC().Format("20060102150405.000000"), ".", "", 1)
	return fmt.Sprintf("%s_%d", stamp, binary.BigEndian.Uint64(sum[:]))
}

// Start publishes a job for one minion, and tells whether the master sent it: it does not without an accepted key.
// A minion that is away never gets the job. One that has lately had a job with the same id drops it.
func (c *Client) Start(ctx context.Context, minion, jid string, call Call) (bool, error) {
	var answer struct {
		JID     string
		Minions []string
	}
	err := c.run(ctx, lowstate{
		"client": "local_async", "tgt_type": "list", "tgt": []string{minion}, "jid": jid,
		"fun": call.Function, "kwarg": call.Args,
	}, &answer)
	return answer.JID == jid && slices.Contains(answer.Minions, minion), err
}

// Job is what the master's job cache holds.
type Job struct {
	// Published is false for a job that the master has never seen, or has forgotten.
	Published bool
	Returns   map[string]Return
}

// Job looks a job up in the master's cache.
func (c *Client) Job(ctx context.Context, jid string) (Job, error) {
	var answer struct {
		JID, Function, Error string
		Result               map[string]Return
	}
	if err := c.run(ctx, lowstate{"client": "runner", "fun": "jobs.list_job", "jid": jid}, &answer); err != nil {
		return Job{}, err
	}
	// Anything short of a plain "unknown" must not pass for one, or the job would be published again.
	if answer.JID != jid || (answer.Function == "" && answer.Error == "") {
		return Job{}, fmt.Errorf("the master's answer about job %s does not describe it", jid)
	}
	return Job{Published: answer.Function != "", Returns: answer.Result}, nil
}

// Ping returns those of the minions that answer.
func (c *Client) Ping(ctx context.Context, minions []string) (map[string]bool, error) {
	answers, err := ask[bool](ctx, c, "test.ping", minions)
	for id, up := range answers {
		if !up {
			delete(answers, id)
		}
	}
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
func (c *Client) Running(ctx context.Context, minions []string) (map[string][]Process, error) {
	return ask[[]Process](ctx, c, "saltutil.running", minions)
}

// ask calls a quick function, and keeps the answers that are a T. Depending on Salt's version,
// a silent minion is absent, false or a sentence.
func ask[T any](ctx context.Context, c *Client, function string, minions []string) (map[string]T, error) {
	var raw map[string]json.RawMessage
	err := c.run(ctx, lowstate{
		"client": "local", "tgt_type": "list", "tgt": minions, "fun": function,
		"timeout": answerSeconds, "gather_job_timeout": gatherSeconds,
	}, &raw)
	answers := make(map[string]T, len(raw))
	for id, data := range raw {
		var value *T
		if json.Unmarshal(data, &value) == nil && value != nil {
			answers[id] = *value
		}
	}
	return answers, err
}
