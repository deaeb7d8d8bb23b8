package machines

import (
	"maps"
	"slices"

	"github.com/muster-fleet/muster/pkg/api"
)

// outagePolls is how many polls in a row must fail before all machines are listed again. A listing is too costly to
// follow every failed request.
const outagePolls = 2

// contact is what the Tracker knows of whether its published states are current. Tracker.mu guards it.
type contact struct {
	failedPolls int // in a row
	// outages counts the watch's start and each outage since. listedAfter is the count when the last complete listing began.
	// A deletion leaves no event, so the states are current only if the two are equal.
	outages, listedAfter int
	// recalled holds the facts from before this watch, until the first listing has shown which machines are left.
	recalled map[string]api.Fact
}

// polled records the outcome of a poll for events, and asks for a listing when an outage has ended.
func (t *Tracker) polled(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil {
		t.contact.failedPolls++
		t.worker.ReportContact("", err)
		return
	}
	if t.contact.failedPolls >= outagePolls {
		t.contact.outages++
		select {
		case t.listNow <- struct{}{}:
		default:
		}
	}
	t.contact.failedPolls = 0
	t.reportIfCurrent()
}

// finishListing records the outcome of a listing that began after the given number of outages.
func (t *Tracker) finishListing(outages int, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil {
		if t.contact.listedAfter != t.contact.outages {
			t.worker.ReportContact("", err)
		}
		return
	}
	for _, name := range slices.Sorted(maps.Keys(t.contact.recalled)) {
		was := t.contact.recalled[name]
		if t.published[name].State == "" && !t.isListed(was.SameAs) {
			t.worker.Publish(api.WhatStatus, name, api.Fact{State: api.StateAbsent, Previous: was.State, SameAs: was.SameAs})
		}
	}
	t.contact.recalled, t.contact.listedAfter = nil, outages
	t.reportIfCurrent()
}

func (t *Tracker) isListed(fqdn string) bool {
	e := t.entries[Hostname(fqdn)]
	return e.exists && e.machine.FQDN == fqdn
}

func (t *Tracker) reportIfCurrent() {
	if t.contact.failedPolls == 0 && t.contact.listedAfter == t.contact.outages {
		t.worker.ReportContact("", nil)
	}
}
