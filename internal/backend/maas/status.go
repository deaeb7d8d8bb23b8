package maas

import (
	"slices"
	"strconv"
	"strings"
)

// Status is a machine's status, by MAAS's own number.
type Status int

// The statuses, unchanged from MAAS 2.3 to 3.7.
const (
	New Status = iota
	Commissioning
	FailedCommissioning
	Missing
	Ready
	Reserved
	Deployed
	Retired
	Broken
	Deploying
	Allocated
	FailedDeployment
	Releasing
	FailedReleasing
	DiskErasing
	FailedDiskErasing
	RescueMode
	EnteringRescueMode
	FailedEnteringRescueMode
	ExitingRescueMode
	FailedExitingRescueMode
	Testing
	FailedTesting
)

var statuses = [...]struct {
	name  string
	label string // in filters; it cannot always be derived from the name
	// next holds where the machine can go with nobody asking: the operation under way ends, fails or is reverted.
	next []Status
}{
	New:                      {"New", "new", nil},
	Commissioning:            {"Commissioning", "commissioning", []Status{Testing, Ready, New, FailedCommissioning}},
	FailedCommissioning:      {"Failed commissioning", "failed_commissioning", nil},
	Missing:                  {"Missing", "missing", nil},
	Ready:                    {"Ready", "ready", nil},
	Reserved:                 {"Reserved", "reserved", nil},
	Deployed:                 {"Deployed", "deployed", nil},
	Retired:                  {"Retired", "retired", nil},
	Broken:                   {"Broken", "broken", nil},
	Deploying:                {"Deploying", "deploying", []Status{Deployed, Allocated, FailedDeployment}},
	Allocated:                {"Allocated", "allocated", nil},
	FailedDeployment:         {"Failed deployment", "failed_deployment", nil},
	Releasing:                {"Releasing", "releasing", []Status{Ready, New, FailedReleasing}},
	FailedReleasing:          {"Releasing failed", "failed_releasing", nil},
	DiskErasing:              {"Disk erasing", "disk_erasing", []Status{Releasing, FailedDiskErasing}},
	FailedDiskErasing:        {"Failed disk erasing", "failed_disk_erasing", nil},
	RescueMode:               {"Rescue mode", "rescue_mode", nil},
	EnteringRescueMode:       {"Entering rescue mode", "entering_rescue_mode", []Status{RescueMode, FailedEnteringRescueMode}},
	FailedEnteringRescueMode: {"Failed to enter rescue mode", "failed_entering_rescue_mode", nil},
	ExitingRescueMode:        {"Exiting rescue mode", "exiting_rescue_mode", resumed(FailedExitingRescueMode)},
	FailedExitingRescueMode:  {"Failed to exit rescue mode", "failed_exiting_rescue_mode", nil},
	Testing:                  {"Testing", "testing", resumed(FailedTesting)},
	FailedTesting:            {"Failed testing", "failed_testing", nil},
}

// resumed lists the ends of an operation that gives the machine back the status it had before.
func resumed(failure Status) []Status {
	return []Status{New, Ready, Reserved, Allocated, Deployed, Broken, failure}
}

// Statuses returns every status, in the order of their numbers.
func Statuses() []Status {
	all := make([]Status, len(statuses))
	for i := range all {
		all[i] = Status(i)
	}
	return all
}

// ParseStatus reads a status's name or its filter label, in any letter case.
func ParseStatus(text string) (Status, bool) {
	text = strings.TrimSpace(text)
	for i, s := range statuses {
		if strings.EqualFold(text, s.name) || strings.EqualFold(text, s.label) {
			return Status(i), true
		}
	}
	return 0, false
}

// Known tells whether the status is in the table. A later MAAS may add others.
func (s Status) Known() bool { return s >= 0 && int(s) < len(statuses) }

// String returns the name that MAAS shows.
func (s Status) String() string {
	if !s.Known() {
		return "in status " + strconv.Itoa(int(s))
	}
	return statuses[s].name
}

// Label returns the word for a status in a filter. One that is not known has none.
func (s Status) Label() string {
	if !s.Known() {
		return ""
	}
	return statuses[s].label
}

// Busy tells whether an operation is under way, so that the status will change by itself.
func (s Status) Busy() bool { return s.Known() && statuses[s].next != nil }

// LeadsTo tells whether a machine in this status can reach goal with nobody asking for anything more.
func (s Status) LeadsTo(goal Status) bool {
	return s == goal || s.Busy() && slices.ContainsFunc(statuses[s].next, func(n Status) bool { return n.LeadsTo(goal) })
}
