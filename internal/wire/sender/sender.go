// Package sender tells the coordinator which user has sent a request or a command.
//
// The name never comes from the message. Each user has a NATS account, and the server rewrites the subject as a message
// leaves that account: muster.cmd.run.cancel becomes muster.by.ROLE.NAME.cmd.run.cancel. No user can publish to such a
// subject directly, and a stored command keeps it.
package sender

import (
	"net/url"
	"strings"
)

// The roles that a person or a program can have.
const (
	Viewer   = "viewer"
	CI       = "ci"
	Operator = "operator"
)

const prefix = "muster.by."

// Sender is a user whom NATS has authenticated. It is the zero value for a message that was not stamped, as on a NATS
// server whose users all share one account.
type Sender struct{ Name, Role string }

// Anyone stamps a subject with wildcards, for a subscription.
var Anyone = Sender{"*", "*"}

// Stamp returns the subject on which the coordinator receives what this user sends to one of muster's public subjects.
func (s Sender) Stamp(subject string) string {
	if s == (Sender{}) {
		return subject
	}
	name := s.Name
	if s != Anyone { // the operating system's name for a user may contain dots or spaces
		name = strings.ReplaceAll(url.PathEscape(name), ".", "%2E")
	}
	return prefix + s.Role + "." + name + "." + strings.TrimPrefix(subject, "muster.")
}

// Split is the inverse of Stamp.
func Split(stamped string) (_ Sender, subject string) {
	rest, isStamped := strings.CutPrefix(stamped, prefix)
	parts := strings.SplitN(rest, ".", 3)
	if !isStamped || len(parts) < 3 {
		return Sender{}, stamped
	}
	name, _ := url.PathUnescape(parts[1]) // Stamp has escaped it
	return Sender{Name: name, Role: parts[0]}, "muster." + parts[2]
}
