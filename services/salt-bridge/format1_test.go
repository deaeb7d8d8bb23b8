package saltbridge_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
)

// beforeUpgrade opens a try in format 1, and returns it with a function that sends a job as a bridge of that format did.
// No bridge runs yet. lab/upgrade checks the job's id against the real program.
func beforeUpgrade(t *testing.T) (s *site, try *bustest.Opened, send func(serial, minion string)) {
	s = prepare(t, saltsim.Config{})
	s.master.Add("web2")
	s.master.Inject("web1", saltsim.StateHangs, 1)
	old := apply("web1", "ntp")
	old.Run, old.Format1 = "job", true
	try = s.Open(old)
	m := s.master
	client, err := salt.New(salt.Config{URL: m.URL, Username: m.Username, Password: m.Password, EAuth: m.EAuth})
	require.NoError(t, err)
	call, err := salt.NewCall("state.sls", nil, map[string]any{"mods": []string{"ntp"}})
	require.NoError(t, err)
	second := task.ParseFormat1Note(try.Notes()[task.Format1Note]).Opened.UTC().Format("20060102150405")
	return s, try, func(serial, minion string) {
		_, err := client.Start(t.Context(), second+serial+"_18420670895745715049", call, minion)
		require.NoError(t, err)
	}
}

func TestAJobOfFormat1ThatWasNotSentIsSent(t *testing.T) {
	s, try, _ := beforeUpgrade(t)
	s.master.Heal("web1")
	s.startBridge()
	succeeded(t, try.Result(), "1 changed")
	assert.Equal(t, 1, s.master.Counts().Applied["web1"])
}

func TestAJobOfFormat1ThatWasLostIsNotSentAgain(t *testing.T) {
	s, try, send := beforeUpgrade(t)
	send("001000", "web1")
	s.master.Boot("web1")
	s.startBridge()
	failed(t, try.Result(), api.ReasonOutcomeUnknown, "may have restarted")
	assert.Equal(t, 1, s.master.Counts().Applied["web1"])
}

func TestAJobOfFormat1CountsAsSentThoughTheMasterListsOnlyOtherMinions(t *testing.T) {
	s, try, send := beforeUpgrade(t)
	send("001000", "web2")
	s.startBridge()
	failed(t, try.Result(), api.ReasonOutcomeUnknown, "check the host")
	assert.Zero(t, s.master.Counts().Applied["web1"])
}

func TestARunningJobOfAnEarlierTryOfFormat1IsAwaited(t *testing.T) {
	s, try, send := beforeUpgrade(t)
	send("000000", "web1")
	s.startBridge()
	try.Progress("still applying ntp")
	s.master.Heal("web1")
	succeeded(t, try.Result(), "1 changed")
	assert.Equal(t, 1, s.master.Counts().Applied["web1"])
}

func TestAJobOfFormat1IsFoundBehindOneThatMetABusyMinion(t *testing.T) {
	s, try, send := beforeUpgrade(t)
	send("000000", "web1")
	send("001000", "web1") // the minion is busy
	s.master.Heal("web1")
	s.master.Inject("web1", saltsim.StateHangs, 1)
	send("001001", "web1")
	s.master.Heal("web1")
	s.startBridge()
	assert.Equal(t, api.Succeeded, try.Result().Status)
	assert.Equal(t, 2, s.master.Counts().Applied["web1"])
}
