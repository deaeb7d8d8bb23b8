package maas

import (
	"slices"
	"strconv"
	"strings"
)

// Status is a machine's status. The values are the numbers that MAAS uses.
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
	label string // the status's name in a query filter, which cannot always be derived from name
	// next lists the statuses that the machine can move to by itself, when its current operation ends, fails or is
	// reverted.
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
	ExitingRescueMode:        {"Exiting rescue mode", "exiting_rescue_mode", previousStatusOr(FailedExitingRescueMode)},
	FailedExitingRescueMode:  {"Failed to exit rescue mode", "failed_exiting_rescue_mode", nil},
	Testing:                  {"Testing", "testing", previousStatusOr(FailedTesting)},
	FailedTesting:            {"Failed testing", "failed_testing", nil},
}

// previousStatusOr lists the statuses that can follow an operation such as testing. Such an operation either returns
// the machine to its previous status, or ends in the given failure status.
func previousStatusOr(failure Status) []Status {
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

// Known reports whether the status is one of the constants above. A future MAAS may add other statuses.
func (s Status) Known() bool { return s >= 0 && int(s) < len(statuses) }

// String returns the name that MAAS shows.
func (s Status) String() string {
	if !s.Known() {
		return "in status " + strconv.Itoa(int(s))
	}
	return statuses[s].name
}

// Label returns the status's name in a query filter, or "" if the status is not Known.
func (s Status) Label() string {
	if !s.Known() {
		return ""
	}
	return statuses[s].label
}

// Busy reports whether an operation is running, so that the status will change by itself.
func (s Status) Busy() bool { return s.Known() && statuses[s].next != nil }

// LeadsTo reports whether a machine in this status can reach goal without any further request.
func (s Status) LeadsTo(goal Status) bool {
	return s == goal || s.Busy() && slices.ContainsFunc(statuses[s].next, func(n Status) bool { return n.LeadsTo(goal) })
}
