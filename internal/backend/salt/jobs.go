package salt

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// Return is a minion's result for a job.
type Return struct {
	Value json.RawMessage `json:"return"`
	Code  int             `json:"retcode"`
}

// Call is a function with its arguments. Calls can be compared with ==.
type Call struct {
	function     string
	args, kwargs string // JSON
}

// NewCall returns a call. A minion reads a positional text such as "a=b" as a keyword argument, so prefer kwargs.
func NewCall(function string, args []any, kwargs map[string]any) (Call, error) {
	positional, err := json.Marshal(append([]any{}, args...))
	if err != nil {
		return Call{}, err
	}
	if kwargs == nil {
		kwargs = map[string]any{}
	}
	named, err := json.Marshal(kwargs)
	return Call{function, string(positional), string(named)}, err
}

// jobIDLayout is the time layout of a job id. Go requires the dot before the microseconds; a job id has no dot.
const jobIDLayout = "20060102150405.000000"

// JobID returns the id that Salt would give to a job created at the given time. The id has 20 digits, the most that
// Salt's PostgreSQL job cache can store.
func JobID(at time.Time) string { return strings.Replace(at.UTC().Format(jobIDLayout), ".", "", 1) }

// JobTime is the inverse of JobID. It returns the zero time if the id is in another format.
func JobTime(id string) time.Time {
	seconds := min(len(id), strings.Index(jobIDLayout, "."))
	at, _ := time.Parse(jobIDLayout, id[:seconds]+"."+id[seconds:])
	return at
}

// Start publishes a job with the given id, and does not wait for results. The master sends the job only to the listed
// minions that have an accepted key. A disconnected minion never receives the job. A minion that recently received a
// job with the same id ignores the job, unless the minion has restarted since.
func (c *Client) Start(ctx context.Context, jid string, call Call, minions ...string) (Job, error) {
	var answer struct {
		JID     string
		Minions []string
	}
	err := c.run(ctx, lowstate{
		"client": "local_async", "tgt_type": "list", "tgt": minions, "jid": jid,
		"fun": call.function, "arg": json.RawMessage(call.args), "kwarg": json.RawMessage(call.kwargs),
	}, &answer)
	if err != nil || answer.JID != jid {
		return Job{}, err
	}
	return Job{Published: true, minions: set(answer.Minions)}, nil
}

// Job is the master's record of a job. It is the zero value if the master has never seen the job, or has dropped the
// job from its cache.
type Job struct {
	Published bool
	Returns   map[string]Return

	// minions is the set of minions that the job was published to. It is nil if the job cache does not store that list.
	minions map[string]bool
}

// WentTo reports whether the job was published to a minion. If the job was published but the master does not say to
// which minions, WentTo returns true.
func (j Job) WentTo(minion string) bool {
	_, returned := j.Returns[minion]
	return returned || j.minions[minion] || (j.Published && j.minions == nil)
}

// Job looks up a job in the master's job cache.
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
	// Only an explicit error from the master means that the job is unknown. If a malformed response were taken to mean
	// "unknown", the caller would publish the job a second time.
	if answer.JID != jid || (answer.Function == "" && answer.Error == "") {
		return Job{}, fmt.Errorf("look up job %s: the master's response is not a job record", jid)
	}
	job := Job{Published: answer.Error == "", Returns: answer.Result}
	// An external job cache does not store Minions, so fall back on the list in Target.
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
