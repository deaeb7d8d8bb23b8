package maaswatcher_test

// The machine states of salt-formula-maas have nine known bugs. These tests show that muster has none of them.

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestFault1AnIgnoredMachineEndsItsWaitOnceAndGetsNoRemedy(t *testing.T) {
	s := watched(t, in(maas.Deployed))
	for _, try := range []bustest.Try{
		wait(host, with{"ignore_deployed_machines": true, "status": []string{"Deployed"}}),
		retry(wait(host, with{"ignore_deployed_machines": true, "status": []string{"Ready"}})),
	} {
		result := s.Do(try)
		assert.Equal(t, []any{api.Ignored, api.ReasonAlreadyDeployed}, []any{result.Status, result.Reason}, result.Message)
	}
	s.untouched(host)
}

func TestFault2WaitingCostsNoListPerMachineAndEachHasItsOwnTimeout(t *testing.T) {
	const waiting, finished = 30, 100
	s := newSite(t)
	s.config.ListInterval = forever
	for i := range finished {
		require.NoError(t, s.maas.Add(maassim.Machine{Name: fmt.Sprint("done", i), Status: maas.Ready}))
	}
	var tries []*bustest.Opened
	for i := range waiting {
		name := fmt.Sprint("cmp", i)
		s.maas.Inject(name, maassim.HangCommissioning, 1)
		require.NoError(t, s.maas.Add(maassim.Machine{Name: name, Status: maas.Commissioning}))
		tries = append(tries, s.Open(within(forever, wait(name, nil))))
	}
	s.start()
	s.status("done0.maas")
	for _, try := range tries {
		try.Progress("still Commissioning")
	}
	began, before := s.Clock.Now(), s.maas.Load()
	s.fails(within(4*time.Minute, wait("cmp0", nil)), api.ReasonTimeout, "still Commissioning after 4m")
	read := s.maas.Load().Records - before.Records
	assert.LessOrEqual(t, read, (waiting+1)*(2+int(s.Clock.Since(began)/(5*time.Minute))), "a record serves for 5 minutes")
}

func TestFault3AHopelessWaitEndsAtOnceWithItsReason(t *testing.T) {
	s := watched(t, in(maas.Ready), maassim.Machine{Name: "broken", Status: maas.Broken})
	s.fails(within(forever, wait("kvm1", nil)), "not_found", "no machine named kvm1")
	s.fails(within(forever, retry(wait("broken", nil))), "wrong_status", "Broken, which does not lead to Ready")

	// After a wait has succeeded, the watcher keeps watching the machine, and the next wait sees its new status.
	s.succeeds(wait(host, nil))
	s.maas.Inject(host, maassim.FailCommissioning, 1)
	require.NoError(t, s.operator.Commission(t.Context(), s.machine(host).SystemID, false))
	for s.status(host).State != "Failed commissioning" {
		continue
	}
	s.fails(within(forever, wait(host, nil)), "commissioning_failed", "20-maas-01-install-lldpd failed")
}

func TestFault4AnErrorOrAnUnknownStatusEndsNoWait(t *testing.T) {
	s := newSite(t, in(maas.Ready))
	var broken, later atomic.Bool
	s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
		if broken.Load() {
			return nil, errors.New("connection reset")
		}
		answer, err := send(r)
		if err != nil || !later.Load() {
			return answer, err
		}
		defer answer.Body.Close()
		body, err := io.ReadAll(answer.Body)
		changed := *answer
		changed.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(body, []byte(`"status":4,`), []byte(`"status":23,`))))
		return &changed, err
	})
	s.config.ReconcileInterval = 3 * time.Second
	broken.Store(true)
	later.Store(true)
	s.start()
	try := s.Open(within(forever, wait(host, nil)))
	try.Progress("connection reset")
	broken.Store(false)
	try.Progress("still in status 23")
	later.Store(false)
	assert.Equal(t, api.Succeeded, try.Result().Status)
}

func TestFault5ARemedyServesOneMachineAndItsOwnGoal(t *testing.T) {
	s := watched(t, in(maas.FailedDeployment), maassim.Machine{Name: "hangs"},
		maassim.Machine{Name: "ready", Status: maas.Ready}, maassim.Machine{Name: "failed", Status: maas.FailedCommissioning})
	s.maas.Inject("hangs", maassim.HangCommissioning, 1)
	s.Open(within(forever, retry(wait("hangs", nil)))).Progress("still Commissioning")
	s.succeeds(retry(wait(host, nil)))
	s.accepted(host, maassim.Writes{Released: 1})
	s.untouched("ready")
	s.untouched("failed")
}

func TestFault6OtherMACsAreRefusedAndASelfEnlistedMachineIsAdopted(t *testing.T) {
	const other = "52:54:00:ab:00:02"
	s := watched(t,
		maassim.Machine{Name: "keen-otter", MACs: []string{mac}},
		maassim.Machine{Name: "db01", Status: maas.Deployed, MACs: []string{other}})
	id := s.machine("keen-otter").SystemID
	assert.Equal(t, with{"adopt": "was keen-otter.maas"}, s.succeeds(enlist(host, nil)).Changes)
	assert.Equal(t, []string{id, host}, []string{s.machine(host).SystemID, s.machine(host).FQDN})

	s.fails(enlist("kvm02", with{"pxe_interface_mac": []string{other}}), "mismatch", "belongs to db01.maas, which is Deployed")
	s.fails(retry(enlist("db01", nil)), "mismatch", "has the MAC addresses "+other+", not "+mac)
	s.untouched("db01")
}

func TestFault7AlreadyExistsIsNoSuccess(t *testing.T) {
	s := newSite(t, maassim.Machine{Name: "hidden", Status: maas.Deployed})
	s.maas.SetUser(maas.User{Name: "tenant"})
	s.start()
	exists, invalid := s.Open(enlist("hidden", nil)), s.Open(enlist("a_b", nil))
	for try, want := range map[*bustest.Opened]string{exists: "already exists", invalid: "cannot contain underscore"} {
		result := try.Result()
		assert.Equal(t, api.Failed, result.Status)
		assert.Contains(t, result.Message, want)
	}
}

func TestFault8AMachineLeftAllocatedIsDeployed(t *testing.T) {
	s := watched(t, in(maas.Allocated))
	s.succeeds(deploy(host, nil))
	s.accepted(host, maassim.Writes{Deployed: 1})
}

func TestFault9NoPasswordIsLoggedAndBothFormsOfSizeAgree(t *testing.T) {
	s := newSite(t)
	var log strings.Builder
	s.config.Worker.Log = zerolog.New(zerolog.SyncWriter(&log)).Level(zerolog.TraceLevel)
	events, err := s.Conn.SubscribeSync("muster.>")
	require.NoError(t, err)
	stop := s.start()
	s.maas.Inject(host, maassim.RejectEnlistment, 1)
	s.fails(enlist(host, nil), "refused", "power_parameters")
	s.succeeds(enlist(host, nil))
	assert.True(t, s.succeeds(configure(host, with{"disk_layout": with{"type": "flat", "root_size": "20G"}})).Changed)
	assert.False(t, s.succeeds(configure(host, with{"disk_layout": with{"type": "flat", "root_size": "20"}})).Changed)
	assert.EqualValues(t, 20<<30, s.machine(host).BootDisk.Partitions[0].Size)
	stop()

	require.NoError(t, s.Conn.Flush())
	count, _, err := events.Pending()
	require.NoError(t, err)
	for range count {
		event, err := events.NextMsg(time.Minute)
		require.NoError(t, err)
		log.Write(event.Data)
	}
	assert.Contains(t, log.String(), `"level":"debug"`)
	assert.Contains(t, log.String(), "power_password")
	assert.NotContains(t, log.String(), password)
}
