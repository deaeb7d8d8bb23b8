package salt

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// Return is a minion's answer to a job.
type Return struct {
	Value json.RawMessage `json:"return"`
	Code  int             `json:"retcode"`
}

// jobIDLayout has a dot, which Go needs before the microseconds and a job id leaves out.
const jobIDLayout = "20060102150405.000000"

// JobID returns the id that Salt would give a job at some moment. Its 20 digits are all that Salt's PostgreSQL job
// cache has room for.
func JobID(at time.Time) string { return strings.Replace(at.UTC().Format(jobIDLayout), ".", "", 1) }

// JobTime undoes JobID. It returns the zero time for an id of another form.
func JobTime(id string) time.Time {
	seconds := min(len(id), strings.Index(jobIDLayout, "."))
	at, _ := time.Parse(jobIDLayout, id[:seconds]+"."+id[seconds:])
	return at
}

// Start publishes a job. The master sends it to those of the minions that have an accepted key. One that is away never
// gets the job. One that has lately had a job with this id drops it, unless it has restarted since.
//
// args is an object: arguments go by name, since Salt reads a positional a=b as a keyword.
func (c *Client) Start(ctx context.Context, jid, function string, args json.RawMessage, minions ...string) (Job, error) {
	var answer struct {
		JID     string
		Minions []string
	}
	err := c.run(ctx, lowstate{
		"client": "local_async", "tgt_type": "list", "tgt": minions, "jid": jid, "fun": function, "kwarg": args,
	}, &answer)
	if err != nil || answer.JID != jid {
		return Job{}, err
	}
	return Job{Published: true, minions: set(answer.Minions)}, nil
}

// Job is what the master knows of a job. It is empty for one that the master has never seen, or has forgotten.
type Job struct {
	Published bool
	Returns   map[string]Return

	// minions is nil if the job cache does not keep them.
	minions map[string]bool
}

// WentTo tells whether the job was published for a minion, or may have been.
func (j Job) WentTo(minion string) bool {
	_, returned := j.Returns[minion]
	return returned || j.minions[minion] || (j.Published && j.minions == nil)
}

// Job looks a job up in the master's cache.
func (c *Client) Job(ctx context.Context, jid string) (Job, error) {
	var answer struct {
		JID, Function, Error string
		Minions              []string
		Target               json.RawMessage
		Result               map[string]Return
	}
	if err := c.run(ctx, lowstate{"client": "runner", "fun": "jobs.list_job", "jid": jid}, &answer); err != nil {
		return Job{}, err
	}
	// Anything short of a plain "unknown" must not pass for one, or the job would be published again.
	if answer.JID != jid || (answer.Function == "" && answer.Error == "") {
		return Job{}, fmt.Errorf("the master's answer about job %s does not describe it", jid)
	}
	job := Job{Published: answer.Error == "", Returns: answer.Result}
	// An external job cache has only the target.
	if answer.Minions != nil || json.Unmarshal(answer.Target, &answer.Minions) == nil {
		job.minions = set(answer.Minions)
	}
	return job, nil
}

func set(ids []string) map[string]bool {
	in := make(map[string]bool, len(ids))
	for _, id := range ids {
		in[id] = true
	}
	return in
}
