package access

import (
	"fmt"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/wire/sender"
)

// Import is a subject of another account that a user's account can reach.
type Import struct {
	// Account exports Subject. The importing account knows the subject under the name As.
	Account, Subject, As string
	// Stream is true if the importing account receives messages, and false if it sends requests.
	Stream bool
}

// ManyReplies reports whether a request may get more than one reply.
func (i Import) ManyReplies() bool {
	return i.Subject == discovery || strings.Contains(i.Subject, ".MSG.NEXT.")
}

// ReplyTimeout returns how long NATS waits for a reply. Zero stands for NATS's default, which is two minutes.
func (i Import) ReplyTimeout() time.Duration {
	if _, public := sender.Split(i.Subject); strings.HasPrefix(public, "muster.api.") {
		return 720 * time.Hour
	}
	return 0
}

// entry returns the import in NATS configuration syntax.
func (i Import) entry() string {
	switch {
	case i.Stream:
		return fmt.Sprintf("{stream: {account: %q, subject: %q}, to: %q}", i.Account, i.Subject, i.As)
	case i.As == i.Subject:
		return fmt.Sprintf("{service: {account: %q, subject: %q}}", i.Account, i.Subject)
	}
	return fmt.Sprintf("{service: {account: %q, subject: %q}, to: %q}", i.Account, i.Subject, i.As)
}

// exportEntry returns the matching export in NATS configuration syntax.
func (i Import) exportEntry() string {
	switch {
	case i.Stream:
		return fmt.Sprintf("{stream: %q}", i.Subject)
	case i.ManyReplies():
		return fmt.Sprintf("{service: %q, response_type: stream}", i.Subject)
	case i.ReplyTimeout() > 0:
		return fmt.Sprintf("{service: %q, response_threshold: %q}", i.Subject, i.ReplyTimeout())
	}
	return fmt.Sprintf("{service: %q}", i.Subject)
}
