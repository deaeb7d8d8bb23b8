package sender

import "github.com/muster-fleet/muster/pkg/api"

// Rules say how the coordinator finds the sender of a message.
type Rules struct {
	// Required is true on a NATS that has muster's accounts; see Stamps. There, a message without a stamp comes from a
	// server that still has an older configuration, so its sender could be anybody.
	Required bool
	// LocalUser, if set, replaces the name of the user "operator".
	LocalUser string
}

// OfRequest returns the sender of a request, or refuses the request.
func (r Rules) OfRequest(subject string) (Sender, error) {
	by, _ := Split(subject)
	if by == (Sender{}) && r.Required {
		return by, api.Errorf(api.CodeNotAllowed, "%v", ErrOldUsers)
	}
	return r.rename(by), nil
}

// OfCommand returns the sender of a stored command. A command that lacks a required stamp may have been queued before an
// upgrade, and may be a cancel. So it is not refused, but has the rights of a ci user with no name.
func (r Rules) OfCommand(subject string) Sender {
	by, _ := Split(subject)
	if by == (Sender{}) && r.Required {
		return Sender{Role: CI}
	}
	return r.rename(by)
}

func (r Rules) rename(by Sender) Sender {
	if r.LocalUser != "" && by.Name == Operator {
		by.Name = r.LocalUser
	}
	return by
}
