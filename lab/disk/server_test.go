package disk_test

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestRepairOnAServerSetsAsideTheRunThatLostARecord(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprint(nodes, "_nodes"), func(t *testing.T) { repairOn(t, musterlab.StartNATS(t, nodes)) })
	}
}

func repairOn(t *testing.T, server *musterlab.NATS) {
	sh := musterlab.NewShell(t).With(server.As("operator")...)
	coordinator := sh.With(server.As("coordinator")...)
	first := coordinator.Start("muster-coordinator")
	first.Await(t, `"active"`)
	for _, id := range []string{"hit", "spared"} {
		require.Zero(t, sh.Run("muster", "run", sh.File(plan(id, gate)), "--id", id, "--detach").Code)
	}
	first.Signal(syscall.SIGTERM)
	first.Wait()

	js, _ := jetstream.New(server.Connect("admin"))
	log, err := js.Stream(t.Context(), api.StreamLog)
	require.NoError(t, err)
	record, err := log.GetLastMsgForSubject(t.Context(), api.RunSubjects("hit"))
	require.NoError(t, err)
	require.NoError(t, log.DeleteMsg(t.Context(), record.Sequence))
	coordinator.Start("muster-coordinator").Await(t, "muster repair")

	assert.Contains(t, sh.Run("muster", "why", "spared").Err, "has lost messages of run hit")
	repaired := sh.Run("muster", "repair")
	assert.Zero(t, repaired.Code, repaired.Err)
	assert.Contains(t, repaired.Out, "Set aside:  hit\n")
	spared, _ := sh.Report("status", "spared")
	assert.Equal(t, api.Running, spared.Status)
}
