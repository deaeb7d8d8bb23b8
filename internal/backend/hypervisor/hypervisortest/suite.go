// Package hypervisortest is the conformance suite of hypervisor.Conn. Real libvirt and the simulator both pass it,
// which is what a rehearsal's word rests on.
package hypervisortest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

// patience bounds each case, in real time.
const patience = 2 * time.Minute

// Subject is an empty hypervisor that has UEFI firmware and a network named "default",
// and what the suite needs to do behind its back.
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

// fixture is one case's connection to the subject.
type fixture struct {
	Subject
	*testing.T
	ctx  context.Context
	conn hypervisor.Conn
}

// Run runs the suite.
func Run(t *testing.T, s Subject) {
	for name, test := range map[string]func(fixture){
		"a volume reads back":                     volumeReadsBack,
		"one of many makes a volume":              oneMakesAVolume,
		"what is missing says so":                 missingSaysSo,
		"an upload grows and overwrites":          uploadOverwrites,
		"a broken upload is an error":             brokenUpload,
		"an overlay knows its base":               overlayKnowsItsBase,
		"a domain reads back":                     domainReadsBack,
		"a domain comes and goes":                 aDomainComesAndGoes,
		"resources are told":                      resourcesAreTold,
		"a part of a volume is read":              partIsRead,
		"what is in use is told":                  whatIsInUseIsTold,
		"names stay text":                         namesStayText,
		"starts and stops are seen":               startsAndStopsAreSeen,
		"a domain without its disk cannot start":  missingDiskRefusesStart,
		"a call that is cut off is not an answer": cutOffIsNoAnswer,
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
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

func (f fixture) refused(err error) {
	f.Helper()
	require.ErrorAs(f, err, new(*hypervisor.Refusal))
}

func (f fixture) unanswered(err error) {
	f.Helper()
	require.Error(f, err)
	require.NotErrorAs(f, err, new(*hypervisor.Refusal))
	require.NotErrorIs(f, err, hypervisor.ErrNotFound)
	require.NotErrorIs(f, err, hypervisor.ErrExists)
}
