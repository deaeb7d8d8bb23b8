// Package facts reads what the workers have reported about machines, VMs and minions.
package facts

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// Services maps each noun that describes a host to the service that reports it.
var Services = map[string]string{
	api.NounMachine: "maas-watcher", api.NounVM: "kvm-provisioner", api.NounMinion: "salt-bridge",
}

// Report is an event with a Fact or a Contact.
type Report struct {
	Noun, What, Name string
	Worker           string // such as "maas-watcher/east"
	Sequence         uint64
	Time             time.Time
	api.Fact
	api.Contact
}

// Gone tells whether the report says that the backend no longer has the host.
func (r Report) Gone() bool {
	return r.State == api.StateAbsent || r.State == api.StateGone || r.State == api.StateUnregistered
}

// Parse returns false for an event that is malformed, or is not about a host's state or a worker's contact.
func Parse(m store.Message) (Report, bool) {
	noun, what, name, _ := api.SplitEventSubject(m.Subject)
	worker := Services[noun]
	if worker == "" || what == api.WhatResult || what == api.WhatProgress || what == api.WhatRemember {
		return Report{}, false
	}
	var event api.Event[struct {
		api.Fact
		api.Contact
	}]
	if json.Unmarshal(m.Data, &event) != nil {
		return Report{}, false
	}
	if backend, ok := strings.CutPrefix(event.Source, "/muster/"+worker+"/"); ok && api.CheckToken(backend) == nil {
		worker += "/" + backend
	}
	return Report{
		Noun: noun, What: what, Name: name, Worker: worker, Sequence: m.Sequence, Time: cmp.Or(event.Time, m.Stored),
		Fact: event.Data.Fact, Contact: event.Data.Contact,
	}, event.Data.State != "" || what == api.WhatContact || what == api.WhatMinion
}

// Read calls handle for the stored reports of a noun, oldest first. name is a host's name, or ">" for all. The last
// event on each subject would not be enough, because two backends or hypervisors can report the same name.
func Read(ctx context.Context, js jetstream.JetStream, noun, name string, handle func(Report)) error {
	query := store.Query{Stream: api.StreamEvents, Subjects: api.EventSubject(noun, "*", name)}
	return store.Read(ctx, js, query, func(m store.Message) error {
		if report, ok := Parse(m); ok {
			handle(report)
		}
		return nil
	})
}
