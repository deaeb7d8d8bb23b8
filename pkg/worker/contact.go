package worker

import (
	"context"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/wire/facts"
	"github.com/muster-fleet/muster/pkg/api"
)

// recallTimeout limits how long Recall holds up a worker's watch, and so its tasks.
const recallTimeout = 10 * time.Second

// contacts remembers what ReportContact last published.
type contacts struct {
	mu        sync.Mutex
	reachable map[string]bool // by hypervisor; "" is the whole backend
}

// Recall begins a watch of machines, VMs or minions; other workers have no use for it. It announces that the worker's
// earlier facts are out of date until [Worker.ReportContact] says otherwise. It returns the last fact about each host
// that the backend then still had, by the fact's Parent and then by name. The caller must publish the state of every
// host again, and report those that have gone meanwhile.
//
// No task depends on these facts. So if they cannot be read, Recall logs a warning and returns none.
func (w *Worker) Recall(ctx context.Context) map[string]map[string]api.Fact {
	w.contacts.mu.Lock()
	w.contacts.reachable = map[string]bool{}
	w.contacts.mu.Unlock()
	w.Announce(api.WhatContact, w.cfg.Backend, api.Contact{Starting: true, Problem: "waiting for its first answer"})
	known := map[string]map[string]api.Fact{}
	reading, cancel := context.WithTimeout(ctx, recallTimeout)
	defer cancel()
	err := facts.Read(reading, w.js, w.service.Noun, ">", func(r facts.Report) {
		switch {
		case r.Worker != w.name() || r.State == "":
		case r.Gone():
			delete(known[r.Parent], r.Name)
			delete(known[""], r.Name)
		case known[r.Parent] == nil:
			known[r.Parent] = map[string]api.Fact{r.Name: r.Fact}
		default:
			known[r.Parent][r.Name] = r.Fact
		}
	})
	if err == nil {
		return known
	}
	if ctx.Err() == nil {
		w.log.Warn().Err(err).Msg("cannot read this worker's earlier reports, so hosts that have gone since are not reported")
	}
	return nil
}

// ReportContact says whether the backend, or one of its hypervisors, can be asked. Pass a nil problem only after
// publishing what has changed meanwhile. Only a change is published. Call [Worker.Recall] first.
func (w *Worker) ReportContact(hypervisor string, problem error) {
	w.contacts.mu.Lock()
	defer w.contacts.mu.Unlock()
	if was, known := w.contacts.reachable[hypervisor]; known && was == (problem == nil) {
		return
	}
	w.contacts.reachable[hypervisor] = problem == nil
	name, contact := w.cfg.Backend, api.Contact{Hypervisor: hypervisor}
	if hypervisor != "" {
		name += "." + hypervisor
	}
	if problem != nil {
		contact.Problem = w.scrub().message(problem.Error())
	}
	w.Announce(api.WhatContact, name, contact)
}
