package salt

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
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

// JobID returns an id that depends on its arguments alone, so that whoever knows them can find the job again. It has
// the form that Salt's unique_jid gives, with a serial number in place of the microseconds and the family's hash in
// place of the process id.
func JobID(family string, second time.Time, serial int) string {
	sum := sha256.Sum256([]byte(family))
	return fmt.Sprintf("%s%06d_%d", second.UTC().Format("20060102150405"), serial%1e6, binary.BigEndian.Uint64(sum[:]))
}

// SameFamily tells whether JobID made two ids for one family.
func SameFamily(a, b string) bool {
	_, family, ok := strings.Cut(a, "_")
	return ok && strings.HasSuffix(b, "_"+family)
}

// Start publishes a job, and returns the minions to which the master sent it: those with an accepted key. One that is
// away never gets the job. One that has lately had a job with this id drops it, unless it has restarted since.
// A job may be published again, for other minions.
//
// args is an object: arguments go by name, since Salt reads a positional a=b as a keyword.
func (c *Client) Start(
	ctx context.Context, jid, function string, args json.RawMessage, minions ...string,
) (map[string]bool, error) {
	var answer struct {
		JID     string
		Minions []string
	}
	err := c.run(ctx, lowstate{
		"client": "local_async", "tgt_type": "list", "tgt": minions, "jid": jid, "fun": function, "kwarg": args,
	}, &answer)
	if err != nil || answer.JID != jid {
		return nil, err
	}
	return set(answer.Minions), nil
}

// Job is what the master's job cache holds. It is empty for a job that the master has never seen, or has forgotten.
type Job struct {
	// Sent holds the minions for which the job was published, at any time.
	Sent    map[string]bool
	Returns map[string]Return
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
	if answer.Minions == nil { // an external job cache keeps only the last list
		_ = json.Unmarshal(answer.Target, &answer.Minions) // an unknown job has none
	}
	return Job{Sent: set(answer.Minions), Returns: answer.Result}, nil
}

func set(ids []string) map[string]bool {
	in := make(map[string]bool, len(ids))
	for _, id := range ids {
		in[id] = true
	}
	return in
}
