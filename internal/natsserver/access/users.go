// Package access says who may do what on the bus, and writes that as NATS configuration.
//
// Permissions alone would not do. NATS checks the subject that a user publishes to, but not the one that it asks the
// reply to go to, so any user who may ask a question could have the answer stored as a record or an event. Therefore
// each user has an account of its own, where a reply stays, and imports from the store's account only what is listed here.
package access

import (
	"slices"

	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// The users besides the workers, which go by their services' names.
const (
	Viewer      = "viewer"
	CI          = "ci"
	Operator    = "operator"
	Admin       = "admin"
	Coordinator = "coordinator"
	Dashboard   = "dashboard"
)

const (
	discovery = "$SRV.>"
	leases    = "KV_" + lease.Bucket
	readLease = "$JS.API.DIRECT.GET." + leases + ".>"
)

// User is a NATS user and its rights.
type User struct {
	Name string
	// Sends is what it may publish and request, and Serves the requests that it answers.
	Sends, Serves []string
	// Watches lets it subscribe to events and run logs.
	Watches bool
}

// Users lists every user. Admin alone has no limits.
func Users(workers action.Catalog) []User {
	view := slices.Concat(follow(api.StreamLog), follow(api.StreamEvents), peek(api.StreamMarks), []string{
		api.SubjectRunGet, api.SubjectRunList, api.SubjectRunTargets, api.SubjectRunWait, api.SubjectRunWhy, api.SubjectHostsGet,
	})
	pull := []string{ // as the nats CLI finds its way about, and follows a stream
		"$JS.API.CONSUMER.MSG.NEXT." + api.StreamLog + ".*", "$JS.API.CONSUMER.MSG.NEXT." + api.StreamEvents + ".*",
		"$JS.API.STREAM.NAMES", "$JS.API.STREAM.LIST", discovery,
	}
	run := slices.Concat(view, pull, put(api.BucketBlobs), put(api.BucketFiles), follow(leases), []string{
		api.SubjectRunStart, api.SubjectRunRetry, api.SubjectRunCancel, "muster.cmd.>", events(api.NounCustom),
		api.SubjectDoctor + ".>", task.AllowSubject(">"), readLease,
	})
	users := []User{
		{Name: Viewer, Sends: slices.Concat(view, pull), Watches: true},
		{Name: CI, Sends: run, Watches: true},
		{Name: Operator, Watches: true, Sends: slices.Concat(run, []string{
			"muster.api.reclass.*", api.SubjectStoreRepair, "$JS.API.STREAM.INFO." + api.StreamCommands,
		})},
		{Name: Admin},
		{Name: Dashboard, Sends: view},
		{
			Name: Coordinator, Serves: []string{"muster.api.run.*", api.SubjectHostsGet, api.SubjectStoreRepair, discovery},
			Sends: []string{
				"$JS.API.>", "$JS.FC.>", "$O.>", "$KV." + lease.Bucket + "." + Coordinator,
				"muster.run.>", "muster.task.>", "muster.log.>", store.Marks, "muster.source.>", events(api.NounCommand),
				api.CommandCancel, api.SubjectModelPlan,
				api.SubjectRunList, api.SubjectRunGet, api.SubjectHostsGet, // for its metrics
			},
		},
	}
	for _, w := range workers {
		users = append(users, worker(w))
	}
	return users
}

// Names lists the users' names.
func Names(workers action.Catalog) (names []string) {
	for _, u := range Users(workers) {
		names = append(names, u.Name)
	}
	return names
}

// worker returns the user of all of a service's copies and backends.
func worker(service action.Worker) User {
	key := "$KV." + lease.Bucket + "." + service.Name
	doctor, allowed := api.DoctorSubject(service.Name), task.AllowSubject(service.Name)
	u := User{
		Name:   service.Name,
		Serves: []string{doctor, doctor + ".*", allowed, allowed + ".*", discovery},
		Sends: slices.Concat(follow(api.StreamLog), peek(api.StreamMarks), get(api.BucketBlobs), []string{
			events(service.Noun), key, key + ".*", "$JS.API.STREAM.INFO." + leases, readLease,
		}),
	}
	if service.TakesReferences() {
		u.Sends = slices.Concat(u.Sends, get(api.BucketFiles), []string{api.SubjectModelValue})
	}
	if len(service.Sources) > 0 {
		u.Sends = append(u.Sends, put(api.BucketBlobs)...)
		u.Serves = append(u.Serves, task.SourceSubject(service.Name, "*", "*"))
	}
	if service.KeepsModel() {
		u.Sends = append(u.Sends, follow(api.StreamEvents)...)
		u.Serves = append(u.Serves, "muster.api.reclass.*")
	}
	slices.Sort(u.Sends)
	u.Sends = slices.Compact(u.Sends)
	return u
}

func events(noun string) string { return "muster.event." + noun + ".>" }

// peek reads single messages of a stream.
func peek(stream string) []string {
	return []string{"$JS.API.STREAM.INFO." + stream, "$JS.API.STREAM.MSG.GET." + stream}
}

// follow reads the whole of a stream.
func follow(stream string) []string {
	return append(peek(stream),
		"$JS.API.CONSUMER.CREATE."+stream+".>", "$JS.API.CONSUMER.INFO."+stream+".*",
		"$JS.API.CONSUMER.DELETE."+stream+".*", "$JS.FC."+stream+".>")
}

func get(bucket string) []string { return append(follow("OBJ_"+bucket), describe(bucket)) }

// put stores objects. It reads what describes them, and not what they hold.
func put(bucket string) []string {
	return []string{"$O." + bucket + ".>", "$JS.API.STREAM.INFO.OBJ_" + bucket, describe(bucket)}
}

func describe(bucket string) string {
	return "$JS.API.DIRECT.GET.OBJ_" + bucket + ".$O." + bucket + ".M.*"
}

// watched are the subjects that a user who watches may subscribe to. It hears the streams' echoes of them.
var watched = []string{store.Events, store.Runs}
