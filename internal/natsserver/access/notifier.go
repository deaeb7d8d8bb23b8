package access

import (
	"slices"

	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// notifierUser returns the notifier's user. It reads the log, and writes only its own stream and its lease.
func notifierUser() User {
	return User{
		Name: Notifier, Serves: []string{api.DoctorSubject(Notifier), discovery},
		Sends: slices.Concat(readStream(api.StreamLog), readMessages(api.StreamMarks), readMessages(api.StreamNotify), []string{
			store.Notify, "$JS.API.STREAM.MSG.DELETE." + api.StreamNotify, "$JS.API.STREAM.PURGE." + api.StreamNotify,
			api.SubjectRunGet, "$KV." + lease.Bucket + "." + Notifier, "$JS.API.STREAM.INFO." + leases, readLease,
		}),
	}
}
