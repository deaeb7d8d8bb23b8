// Package hypervisortest is the conformance suite for hypervisor.Conn. Real libvirt and the simulator both pass it, so
// a rehearsal on the simulator predicts what libvirt would do.
package hypervisortest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

// caseTimeout limits each test case, in real time.
const caseTimeout = 2 * time.Minute

// Subject is the hypervisor under test. It must start empty, and have UEFI firmware and a network named "default".
// PowerOff and Uploaded must reach the hypervisor directly, not through Dial.
type Subject struct {
	Dial hypervisor.Dialer
	Host hypervisor.Host
	Pool string
	// Image is a qcow2 image of at most 1GiB.
	Image []byte
	// PowerOff stops a running domain at once.
	PowerOff func(domain string)
	// Uploaded returns the bytes of a raw volume.
	Uploaded func(volume string) []byte
}

// fixture holds the state of one test case, including its connection to the hypervisor.
type fixture struct {
	Subject
	*testing.T
	ctx  context.Context
	conn hypervisor.Conn
}

// Run runs every test case against the hypervisor s.
func Run(t *testing.T, s Subject) {
	for name, test := range map[string]func(fixture){
		"a volume reads back":                    volumeReadsBack,
		"only one caller creates a volume":       onlyOneCallerCreatesAVolume,
		"missing objects give ErrNotFound":       missingGivesErrNotFound,
		"an upload grows and overwrites":         uploadOverwrites,
		"a broken upload is an error":            brokenUpload,
		"an overlay reports its base":            overlayReportsItsBase,
		"a domain reads back":                    domainReadsBack,
		"a domain is defined, run and removed":   domainLifecycle,
		"a domain and its disk are resized":      domainIsResized,
		"an idle guest has no address":           idleGuestHasNoAddress,
		"resources are reported":                 resourcesAreReported,
		"a part of a volume is read":             partIsRead,
		"files and memory in use are reported":   usageIsReported,
		"names are not read as XML or paths":     namesAreNotInterpreted,
		"starts and stops are seen":              startsAndStopsAreSeen,
		"a domain without its disk cannot start": missingDiskRefusesStart,
		"an aborted call is not a refusal":       abortedCallIsNoRefusal,
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), caseTimeout)
			defer cancel()
			f := fixture{Subject: s, T: t, ctx: ctx}
			f.conn = f.connect()
			test(f)
		})
	}
}

func (f fixture) connect() hypervisor.Conn {
	conn, err := f.Dial(f.ctx, f.Host)
	require.NoError(f, err)
	f.Cleanup(conn.Close)
	return conn
}

func (f fixture) requireRefusal(err error) {
	f.Helper()
	require.ErrorAs(f, err, new(*hypervisor.Refusal))
}

// requireNoAnswer asserts that a request failed without an answer from the hypervisor. The errors that count as answers
// are ErrNotFound, ErrExists and *Refusal.
func (f fixture) requireNoAnswer(err error) {
	f.Helper()
	require.Error(f, err)
	require.NotErrorAs(f, err, new(*hypervisor.Refusal))
	require.NotErrorIs(f, err, hypervisor.ErrNotFound)
	require.NotErrorIs(f, err, hypervisor.ErrExists)
}
