package readiness

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/wire/facts"
	"github.com/muster-fleet/muster/pkg/api"
)

// The caller of each method in this file holds v.mu.

// latest returns the last report from each worker on each name. A VM has one for each hypervisor, unless its worker has
// only one libvirt, whatever the plans call that.
func (v *View) latest() map[origin]facts.Report {
	latest := make(map[origin]facts.Report, len(v.reports))
	for key, r := range v.reports {
		if _, isHypervisor := v.backends[r.Worker].contacts[r.Parent]; !isHypervisor {
			key.parent = ""
		}
		older, newer := latest[key], r
		if older.Sequence > newer.Sequence {
			older, newer = newer, older
		}
		newer.Parent = cmp.Or(newer.Parent, older.Parent)
		latest[key] = newer
	}
	return latest
}

// row collects what is known of one host.
type row struct {
	reports []facts.Report
	aliases []string
	target  target
}

// hosts returns every host that a backend has reported or a run has targeted, sorted by name.
func (v *View) hosts(targets map[string]target) []api.Host {
	rows := v.reportedRows()
	v.joinMinions(rows)
	joinTargets(rows, targets)
	hosts := make([]api.Host, 0, len(rows))
	for _, name := range slices.Sorted(maps.Keys(rows)) {
		hosts = append(hosts, v.describe(name, rows[name]))
	}
	return hosts
}

// reportedRows groups the reports by host. A machine that plans call by other names is listed under the newest of those.
func (v *View) reportedRows() map[string]*row {
	bySequence := func(a, b facts.Report) int { return cmp.Compare(a.Sequence, b.Sequence) }
	reports := slices.SortedFunc(maps.Values(v.latest()), bySequence)
	shownAs, claims := planNames(reports), map[string][]string{}
	for _, r := range reports {
		if r.Noun == api.NounMachine {
			own := cmp.Or(r.SameAs, r.Name)
			shown := cmp.Or(shownAs[origin{worker: r.Worker, name: own}], own)
			if !slices.Contains(claims[r.Name], shown) {
				claims[r.Name] = append(claims[r.Name], shown)
			}
		}
	}
	rows := map[string]*row{}
	for _, r := range reports {
		if r.SameAs != "" || v.isDisowned(r) {
			continue
		}
		name := cmp.Or(shownAs[origin{worker: r.Worker, name: r.Name}], r.Name)
		if r.Noun != api.NounMachine && len(claims[r.Name]) == 1 { // with two claims, it could be either machine's
			name = claims[r.Name][0]
		}
		rows[name] = cmp.Or(rows[name], &row{})
		rows[name].reports = append(rows[name].reports, r)
	}
	for alias, shown := range claims {
		if host := rows[shown[0]]; len(shown) == 1 && host != nil && rows[alias] == nil {
			host.aliases = append(host.aliases, alias)
		}
	}
	return rows
}

// planNames maps a machine to the name in its newest report under a plan's name. A name that stands for different machines
// in different backends is not used.
func planNames(oldestFirst []facts.Report) map[origin]string {
	meant, ambiguous := map[string]string{}, map[string]bool{}
	for _, r := range oldestFirst {
		if r.Noun == api.NounMachine && !r.Gone() {
			own := cmp.Or(r.SameAs, r.Name)
			ambiguous[r.Name] = ambiguous[r.Name] || cmp.Or(meant[r.Name], own) != own
			meant[r.Name] = own
		}
	}
	names := map[origin]string{}
	for _, r := range oldestFirst {
		if r.SameAs != "" && !ambiguous[r.Name] && cmp.Or(meant[r.Name], r.SameAs) == r.SameAs {
			names[origin{worker: r.Worker, name: r.SameAs}] = r.Name
		}
	}
	return names
}

// isDisowned tells whether a worker has read its whole backend since a report, and has neither repeated the report nor said
// that the host is gone. That happens if the report had expired from the stream, so that the worker could not recall it.
func (v *View) isDisowned(r facts.Report) bool {
	b := v.backends[r.Worker]
	return r.Sequence < b.started && !r.Gone() && b.contactFor(r).problem == ""
}

// joinMinions moves a minion to the VM that was last given the minion's id, unless that id is another host's name.
func (v *View) joinMinions(rows map[string]*row) {
	newestFirst := func(a, b facts.Report) int { return cmp.Compare(b.Sequence, a.Sequence) }
	for _, named := range slices.SortedFunc(maps.Values(v.minions), newestFirst) {
		vm, minion := rows[named.Name], rows[named.Minion]
		isOther := func(r facts.Report) bool { return r.Noun != api.NounMinion }
		isLiveVM := func(r facts.Report) bool { return r.Noun == api.NounVM && !r.Gone() }
		if vm != nil && minion != nil && slices.ContainsFunc(vm.reports, isLiveVM) &&
			!slices.ContainsFunc(minion.reports, isOther) {
			vm.reports, vm.aliases = append(vm.reports, minion.reports...), append(vm.aliases, named.Minion)
			delete(rows, named.Minion)
		}
	}
}

// joinTargets adds the runs' targets. A short name that no backend has reported stands for a reported host if no other
// host has that short name, and the plan gives no address or parent that differs.
func joinTargets(rows map[string]*row, targets map[string]target) {
	byName := maps.Clone(rows)
	for _, host := range rows {
		for _, alias := range host.aliases {
			byName[alias] = host
		}
	}
	byShortName := map[string]map[*row]bool{} // a nil row stands for targets that no backend has reported
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(byName)), maps.Keys(targets)) {
		if short, _, isFull := strings.Cut(name, "."); isFull {
			if byShortName[short] == nil {
				byShortName[short] = map[*row]bool{}
			}
			byShortName[short][byName[name]] = true
		}
	}
	for name, t := range targets {
		host := byName[name]
		if same := slices.Collect(maps.Keys(byShortName[name])); host == nil && len(same) == 1 && same[0].fits(t) {
			host = same[0]
			host.aliases = append(host.aliases, name)
		}
		if host == nil {
			host = &row{}
			rows[name] = host
		}
		if t.sequence > host.target.sequence {
			host.target = t
		}
	}
}

func (host *row) fits(t target) bool {
	return host != nil && slices.ContainsFunc(host.reports, func(r facts.Report) bool {
		return (t.Address == "" || t.Address == r.Address) && (t.Parent == "" || t.Parent == r.Parent)
	})
}

// describe returns a host. Its address and parent come from the reports that it shows, never from older ones.
func (v *View) describe(name string, from *row) api.Host {
	host := api.Host{Name: name, Aliases: slices.Sorted(slices.Values(from.aliases)), Run: from.target.run}
	if len(from.reports) == 0 {
		host.Address, host.Parent = from.target.Address, from.target.Parent
	}
	fields := map[string]**api.Sighting{api.NounMachine: &host.Machine, api.NounVM: &host.VM, api.NounMinion: &host.Minion}
	slices.SortFunc(from.reports, v.bestFirst)
	for _, r := range from.reports {
		field := fields[r.Noun]
		if shown := *field; shown != nil {
			if !r.Gone() && len(shown.Message) < maxText {
				also := "also " + r.State + " at " + cmp.Or(r.Parent, r.Worker)
				shown.Message = strings.TrimPrefix(shown.Message+"; "+also, "; ")
			}
			continue
		}
		*field = &api.Sighting{
			State: r.State, Message: r.Message, Time: r.Time, AgeSeconds: int64(max(v.clock.Since(r.Time), 0).Seconds()),
			Worker: r.Worker, LastKnown: v.isLastKnown(r),
		}
		if r.Name != name {
			(*field).Name = r.Name
		}
		host.Address, host.Parent = cmp.Or(host.Address, r.Address), cmp.Or(host.Parent, r.Parent)
	}
	return host
}

func (v *View) isLastKnown(r facts.Report) bool {
	return v.backends[r.Worker].contactFor(r).problem != ""
}

// bestFirst orders the reports on one host from several backends or hypervisors. A host that has moved is gone from its old
// place, which may be the last to say so.
func (v *View) bestFirst(a, b facts.Report) int {
	rank := func(r facts.Report) int {
		return slices.Index([]bool{r.Gone(), v.isLastKnown(r), r.What == api.WhatDown, true}, true)
	}
	return cmp.Or(cmp.Compare(rank(b), rank(a)), cmp.Compare(b.Sequence, a.Sequence))
}
