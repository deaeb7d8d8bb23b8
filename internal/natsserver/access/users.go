// Package access defines the NATS users and what each user may do, and generates the matching NATS configuration.
//
// NATS permissions alone are not enough. NATS checks the subject of a request, but not its reply subject. Any user who
// may send a request could therefore direct the reply into a stream, where it would be stored as a record or an event.
// To prevent this, each user has a separate NATS account, and replies stay inside that account. A user's account
// imports only the subjects that this package lists.
package access

import (
	"slices"

	"github.com/muster-fleet/muster/internal/wire/facts"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/sender"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/internal/wire/trytext"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// The names of the fixed users. Each worker also has a user, which is named after the worker's service.
const (
	Viewer      = sender.Viewer
	CI          = sender.CI
	Operator    = sender.Operator
	Admin       = "admin"
	Coordinator = "coordinator"
	Dashboard   = "dashboard"
)

const (
	discovery = "$SRV.>"
	leases    = "KV_" + lease.Bucket
	readLease = "$JS.API.DIRECT.GET." + leases + ".>"
)

// User is a NATS user and its permissions.
type User struct {
	Name string
	// Role is set for a person or a program that uses muster, and empty for a service.
	Role string
	// Sends lists the subjects on which the user may publish and send requests.
	Sends []string
	// Serves lists the subjects on which the user answers requests.
	Serves []string
	// Watches allows the user to subscribe to events and run logs.
	Watches bool
}

// Users returns the fixed users, a user for each worker, and the named users. Admin has no subject lists because it is
// unrestricted.
func Users(workers action.Catalog, named ...Named) []User {
	view := slices.Concat(readStream(api.StreamLog), readStream(api.StreamEvents), readMessages(api.StreamMarks), []string{
		api.SubjectRunGet, api.SubjectRunList, api.SubjectRunTargets, api.SubjectRunWait, api.SubjectRunWhy,
		api.SubjectRunShow, api.SubjectHostsGet,
	}, readStream(api.StreamHistory))
	// The nats CLI needs these subjects to list the streams and services, and to follow a stream.
	natsCLI := []string{
		"$JS.API.CONSUMER.MSG.NEXT." + api.StreamLog + ".*", "$JS.API.CONSUMER.MSG.NEXT." + api.StreamEvents + ".*",
		"$JS.API.CONSUMER.MSG.NEXT." + api.StreamHistory + ".*", "$JS.API.STREAM.NAMES", "$JS.API.STREAM.LIST", discovery,
	}
	uploads := slices.Concat(putObjects(api.BucketBlobs), putObjects(api.BucketFiles))
	text := append(readStream(api.StreamText), "$JS.API.CONSUMER.MSG.NEXT."+api.StreamText+".*")
	run := slices.Concat(view, natsCLI, uploads, text, readStream(leases), stamped, []string{
		api.SubjectRunOptions, events(api.NounCustom),
		api.SubjectDoctor + ".>", task.AllowSubject(">"), readLease,
	})
	users := []User{
		{Name: Viewer, Role: Viewer, Sends: slices.Concat(view, natsCLI), Watches: true},
		{Name: CI, Role: CI, Sends: run, Watches: true},
		{Name: Operator, Role: Operator, Watches: true, Sends: slices.Concat(run, []string{
			"muster.api.reclass.*", api.SubjectStoreRepair, "$JS.API.STREAM.INFO." + api.StreamCommands,
		})},
		{Name: Admin},
		{Name: Dashboard, Sends: view},
		{
			Name: Coordinator,
			Serves: []string{
				"muster.api.run.*", sender.Anyone.Stamp("muster.api.run.*"), api.SubjectHostsGet, api.SubjectStoreRepair, discovery,
			},
			Sends: []string{
				"$JS.API.>", "$JS.FC.>", "$O.>", "$KV." + lease.Bucket + "." + Coordinator,
				"muster.run.>", "muster.task.>", "muster.log.>", store.Marks, "muster.source.>", events(api.NounCommand),
				api.CommandCancel, sender.Anyone.Stamp(api.CommandCancel), api.SubjectModelPlan, store.History,
				api.SubjectRunList, api.SubjectRunGet, api.SubjectHostsGet, // the coordinator's metrics use these requests
			},
		},
	}
	for _, w := range workers {
		users = append(users, workerUser(w))
	}
	for _, n := range named {
		users = append(users, n.user(users))
	}
	return users
}

// Names lists the users' names.
func Names(workers action.Catalog, named ...Named) (names []string) {
	for _, u := range Users(workers, named...) {
		names = append(names, u.Name)
	}
	return names
}

// workerUser returns the NATS user for a worker. All copies of the worker share the user, whichever backend they serve.
func workerUser(service action.Worker) User {
	key := "$KV." + lease.Bucket + "." + service.Name
	doctor, allowed := api.DoctorSubject(service.Name), task.AllowSubject(service.Name)
	u := User{
		Name:   service.Name,
		Serves: []string{doctor, doctor + ".*", allowed, allowed + ".*", discovery},
		Sends: slices.Concat(
			readStream(api.StreamLog), readMessages(api.StreamMarks), getObjects(api.BucketBlobs),
			[]string{events(service.Noun), key, key + ".*", "$JS.API.STREAM.INFO." + leases, readLease},
			[]string{trytext.ServiceSubjects(service.Name)},
		),
	}
	if service.Noun == api.NounVM {
		u.Serves = append(u.Serves, task.ConsoleSubject("*"))
	} else {
		u.Sends = append(u.Sends, task.ConsoleSubject("*"))
	}
	if service.TakesReferences() {
		u.Sends = slices.Concat(u.Sends, getObjects(api.BucketFiles), []string{api.SubjectModelValue})
	}
	if len(service.Sources) > 0 {
		u.Sends = append(u.Sends, putObjects(api.BucketBlobs)...)
		u.Serves = append(u.Serves, task.SourceSubject(service.Name, "*", "*"))
	}
	if facts.Services[service.Noun] != "" { // see Worker.Recall
		u.Sends = append(u.Sends, readStream(api.StreamEvents)...)
	}
	if service.KeepsModel() {
		u.Sends = append(u.Sends, readStream(api.StreamEvents)...)
		u.Serves = append(u.Serves, "muster.api.reclass.*")
	}
	slices.Sort(u.Sends)
	u.Sends = slices.Compact(u.Sends)
	return u
}

func events(noun string) string { return "muster.event." + noun + ".>" }

// readMessages returns the subjects needed to read individual messages of a stream.
func readMessages(stream string) []string {
	return []string{"$JS.API.STREAM.INFO." + stream, "$JS.API.STREAM.MSG.GET." + stream}
}

// readStream returns the subjects needed to read a whole stream with a consumer.
func readStream(stream string) []string {
	return append(readMessages(stream),
		"$JS.API.CONSUMER.CREATE."+stream+".>", "$JS.API.CONSUMER.INFO."+stream+".*",
		"$JS.API.CONSUMER.DELETE."+stream+".*", "$JS.FC."+stream+".>")
}

// getObjects returns the subjects needed to read objects from a bucket.
func getObjects(bucket string) []string {
	return append(readStream("OBJ_"+bucket), objectMetadata(bucket))
}

// putObjects returns the subjects needed to store objects in a bucket. They allow reading an object's metadata, but not
// its content.
func putObjects(bucket string) []string {
	return []string{
		"$O." + bucket + ".C.*", "$O." + bucket + ".M.*", "$JS.API.STREAM.INFO.OBJ_" + bucket, objectMetadata(bucket),
	}
}

// objectMetadata returns the subject for reading the metadata of the objects in a bucket.
func objectMetadata(bucket string) string {
	return "$JS.API.DIRECT.GET.OBJ_" + bucket + ".$O." + bucket + ".M.*"
}

// watched lists the subjects that a user with Watches may subscribe to. The user receives each message only after a
// stream has stored it; see store.Echo.
var watched = []string{store.Events, store.Runs}

// stamped lists the subjects that change a run. They reach the coordinator with the user's name; see package sender. The
// coordinator refuses what a user's role does not allow, so that the history shows the attempt.
var stamped = []string{
	api.SubjectRunStart, api.SubjectRunRetry, api.SubjectRunCancel, api.SubjectRunPause, api.SubjectRunResume,
	api.SubjectRunApprove, store.Commands,
}
