package cli_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
)

type repairOutput struct {
	api.Repaired
	Files, Next []string
}

// stoppedUp is the store of a `muster up` with a run that was cancelled, and one that waits for a closed door.
type stoppedUp struct {
	*user
	store embedded.Store
	door  *door
}

func (u *user) beginUp() *command {
	return u.begin("up", "--listen", "127.0.0.1:0", "--http", "off")
}

func newStoppedUp(t *testing.T) stoppedUp {
	u, b := newUser(t), newDoor(t, false)
	up := u.beginUp().says("In another terminal")
	for _, id := range []string{"cancelled", "waiting"} {
		u.as("ci").begin("run", u.doorPlan(b, "10m"), "--id", id).says("a succeeded").interrupt()
	}
	u.as("ci").exits(0, "cancel", "cancelled")
	up.interrupt()
	up.exits(0)
	return stoppedUp{u, embedded.ServerStore(u.env["MUSTER_DATA"]), b}
}

func blockOf(s embedded.Store, stream string) string {
	return filepath.Join(broker.StreamDir(string(s), stream), "msgs", "1.blk")
}

// flipAt flips a bit where a file last has the text, and returns the damaged file.
func flipAt(t *testing.T, path, text string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Contains(t, string(data), text)
	data[bytes.LastIndex(data, []byte(text))+len(text)-1] ^= 2
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return data
}

// verdicts opens the door, and lets the store's runs end.
func (s stoppedUp) verdicts() (cancelled, waiting api.Status) {
	s.door.open.Store(true)
	s.beginUp().says("In another terminal")
	status := func(id string) api.Status {
		watch := s.begin("watch", id, "--json")
		<-watch.done
		return decode[api.Report](watch).Status
	}
	return status("cancelled"), status("waiting")
}

func TestAFlippedBitIsRefusedUntilItsRunIsSetAside(t *testing.T) {
	t.Parallel()
	s := newStoppedUp(t)
	assert.Contains(t, s.exits(0, "repair").out.String(), "The store is not damaged")
	require.NoError(t, s.store.Check(t.Context(), store.Layout{}, embedded.HostConfig{}))
	damaged := flipAt(t, blockOf(s.store, api.StreamLog), "muster.run.cancelled.finished")

	const cause = "in MUSTER_LOG, 1.blk is unreadable at byte"
	s.beginUp().exits(2).says(cause).says("the damaged files are kept in").says(": muster repair\n")
	for _, command := range []string{"why", "status", "resume", "cancel", "retry"} {
		s.exits(2, command, "waiting").says(cause)
	}
	s.exits(2, "runs").says(cause)
	require.ErrorContains(t, s.store.Check(t.Context(), store.Layout{}, embedded.HostConfig{}), cause)

	s.door.open.Store(true)
	repaired := decode[repairOutput](s.exits(0, "repair", "--json"))
	assert.Contains(t, repaired.Cause, cause)
	assert.Equal(t, []string{"cancelled"}, repaired.VerdictOnly)
	assert.Empty(t, repaired.SetAside)
	assert.NotContains(t, strings.Join(repaired.Next, " "), "again", "a run that had ended must not be repeated")
	assert.NotContains(t, s.exits(0, "status", "cancelled").out.String(), "muster retry")
	require.Len(t, repaired.Files, 1)
	kept, err := os.ReadFile(filepath.Join(repaired.Files[0], api.StreamLog, "msgs", "1.blk"))
	require.NoError(t, err)
	assert.Equal(t, damaged, kept)
	assert.Equal(t, api.Running, decode[api.Report](s.exits(0, "status", "waiting", "--json")).Status, "it drove no run")
	assert.Contains(t, s.exits(0, "repair").out.String(), "The store is not damaged")

	cancelled, waiting := s.verdicts()
	assert.Equal(t, []api.Status{api.Cancelled, api.Succeeded}, []api.Status{cancelled, waiting})
	assert.Contains(t, s.as("operator").exits(0, "repair").out.String(), "The store is not damaged")
}

func TestDamageIsNotForgottenByACrashBeforeItIsReported(t *testing.T) {
	t.Parallel()
	s := newStoppedUp(t)
	flipAt(t, blockOf(s.store, api.StreamEvents), "muster.event.")
	lock, _, err := s.store.LockOrConnect(t.Context())
	require.NoError(t, err)
	host, err := lock.Open(embedded.HostConfig{Listen: "127.0.0.1:0"}) // which fixes the files
	require.NoError(t, err)
	_, err = s.store.Address()
	require.Error(t, err, "no worker may reach a damaged store")
	host.Close()
	lock.Release()
	s.beginUp().exits(2).says("in MUSTER_EVENTS, 1.blk is unreadable")
}

func TestAStartWhoseCancelIsLostIsNotCarriedOut(t *testing.T) {
	t.Parallel()
	s := newStoppedUp(t)
	lock, _, err := s.store.LockOrConnect(t.Context())
	require.NoError(t, err)
	host, err := lock.Open(embedded.HostConfig{})
	require.NoError(t, err)
	const plan = `{"targets": {"all": ["a"]},
		"stages": [{"name": "s", "action": "event.wait", "targets": "all", "with": {"event": "go"}}]}`
	_, err = host.JetStream().Publish(t.Context(), api.CommandStart, []byte(`{"id": "queued", "plan": `+plan+`}`))
	require.NoError(t, err)
	_, err = host.JetStream().Publish(t.Context(), api.CommandCancel, []byte(`{"run": "queued"}`))
	require.NoError(t, err)
	host.Close()
	lock.Release()
	flipAt(t, blockOf(s.store, api.StreamCommands), `{"run": "queued`)

	assert.Equal(t, []string{"waiting", "queued"}, decode[repairOutput](s.exits(0, "repair", "--json")).SetAside)
	s.beginUp().says("In another terminal")
	s.as("ci").exits(0, "run", s.doorPlan(newDoor(t, true), "1m"))
	s.as("ci").exits(2, "status", "queued").says("no run")
}

func TestWhatNATSCannotSeeIsDamageToo(t *testing.T) {
	t.Parallel()
	for cause, damage := range map[string]func(embedded.Store) error{
		"OBJ_MUSTER_FILES has vanished": func(s embedded.Store) error {
			return os.RemoveAll(broker.StreamDir(string(s), "OBJ_MUSTER_FILES"))
		},
		"MUSTER_EVENTS ends at message 0": func(s embedded.Store) error { return os.Truncate(blockOf(s, api.StreamEvents), 10) },
		"; MUSTER_MARKS has vanished": func(s embedded.Store) error {
			require.NoError(t, os.Truncate(blockOf(s, api.StreamLog), 9000))
			return os.RemoveAll(broker.StreamDir(string(s), api.StreamMarks))
		},
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			s := newStoppedUp(t)
			require.NoError(t, damage(s.store))
			s.beginUp().exits(2).says("the store is damaged")
			repaired := decode[repairOutput](s.exits(0, "repair", "--json"))
			assert.Contains(t, repaired.Cause, cause)
			assert.Contains(t, repaired.SetAside, "waiting")
			s.beginUp().says("In another terminal")
		})
	}
}

func TestAnOlderBlockThatVanishesIsDamageUnlessNATSMayHaveDroppedIt(t *testing.T) {
	t.Parallel()
	s := embedded.ServerStore(t.TempDir())
	lock, _, err := s.LockOrConnect(t.Context())
	require.NoError(t, err)
	require.NoError(t, lock.Create(""))
	host, err := lock.Open(embedded.HostConfig{})
	require.NoError(t, err)
	layout := store.Layout{LogSize: 100 << 20} // which makes for blocks of 4 MiB
	require.NoError(t, host.Prepare(t.Context(), layout))
	for i := range 16 {
		body := bytes.Repeat([]byte{byte(i)}, 900<<10)
		_, err := host.JetStream().Publish(t.Context(), api.EventSubject(api.NounCustom, "big", "a"), body)
		require.NoError(t, err)
		_, err = client.New(host.Conn).Upload(t.Context(), "job", body[:320<<10])
		require.NoError(t, err)
	}
	host.Close()
	lock.Release()
	block := func(stream, name string) string { return filepath.Join(filepath.Dir(blockOf(s, stream)), name) }
	require.FileExists(t, block(api.StreamEvents, "4.blk"))

	require.NoError(t, os.Remove(block(api.StreamEvents, "1.blk")))
	require.NoError(t, s.Check(t.Context(), layout, embedded.HostConfig{}))
	require.NoError(t, os.Truncate(block(api.StreamEvents, "3.blk"), 0))
	require.NoError(t, os.Remove(block("OBJ_MUSTER_FILES", "1.blk")))
	lock, _, err = s.LockOrConnect(t.Context())
	require.NoError(t, err)
	defer lock.Release()
	repaired, _, err := lock.Repair(t.Context(), layout, embedded.HostConfig{})
	require.NoError(t, err)
	assert.Contains(t, repaired.Cause, "in MUSTER_EVENTS, 3.blk has vanished")
	assert.Contains(t, repaired.Cause, "in OBJ_MUSTER_FILES, 1.blk has vanished")
}

func TestDamageThatLosesNothingIsMended(t *testing.T) {
	t.Parallel()
	s := newStoppedUp(t)
	note, err := s.store.Metadata()
	require.NoError(t, err)
	flipAt(t, blockOf(s.store, api.StreamMarks), "muster.mark.log")
	flipAt(t, blockOf(s.store, "KV_MUSTER_LEASES"), "coordinator")
	flipAt(t, filepath.Join(string(s.store), "store.json"), note.Secret)
	for _, stream := range []string{api.StreamLog, api.StreamEvents, "OBJ_MUSTER_BLOBS"} {
		flipAt(t, filepath.Join(broker.StreamDir(string(s.store), stream), "meta.inf"), "max_bytes")
	}
	s.exits(0, "status", "waiting").says("MUSTER_MARKS").says("store.json is damaged").says("no message is lost")
	kept, _ := filepath.Glob(filepath.Join(string(s.store), "damaged/*/MUSTER_MARKS/msgs/1.blk"))
	assert.Len(t, kept, 1)
	after, err := s.store.Metadata()
	require.NoError(t, err)
	assert.Equal(t, note, after)

	flipAt(t, filepath.Join(string(s.store), "checkpoint.json"), `"MUSTER_COMMANDS":0`)
	cancelled, waiting := s.verdicts()
	assert.Equal(t, []api.Status{api.Cancelled, api.Succeeded}, []api.Status{cancelled, waiting})
}

func TestAnEmbeddedRunIsRepairedByItsID(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.exits(2, "repair").says("has no store")
	u.exits(2, "repair", "job").says("no store of its own")
	plan := u.doorPlan(newDoor(t, false), "10m")
	run := u.begin("run", plan, "--id", "job").says("a succeeded")
	run.interrupt()
	run.exits(130)
	own := embedded.RunStore(u.env["MUSTER_DATA"], "job")

	flipAt(t, filepath.Join(string(own), "store.json"), `"v":1`)
	u.exits(2, "resume", "job").says("names a newer format").says("muster repair job\n")
	assert.Contains(t, u.exits(0, "repair", "job").out.String(), "muster resume job")

	flipAt(t, blockOf(own, api.StreamLog), "muster.run.job.")
	u.exits(2, "run", plan, "--id", "job").says("muster repair job\n")
	assert.Regexp(t, "^store: run job: .*damaged.*muster repair job", doctorsComplaints(u))
	assert.Contains(t, u.exits(0, "repair", "job").out.String(), "Set aside:  job\n")
	assert.Equal(t, api.SetAside, decode[api.Report](u.exits(0, "status", "job", "--json")).Status)
}

func TestAStoreWhoseDiskTakesNoWritesStopsWithTheCause(t *testing.T) {
	t.Parallel()
	u, b := newUser(t), newDoor(t, false)
	own := embedded.RunStore(u.env["MUSTER_DATA"], "job")
	fillForOneWrite := func() {
		for os.Symlink("/dev/full", filepath.Join(string(own), "probe")) != nil { // the host's own may be there
			require.DirExists(t, string(own))
		}
	}
	run := u.begin("run", u.doorPlan(b, "10m"), "--id", "job").says("a succeeded")
	fillForOneWrite()
	run.exits(2).says(
		"no space left on device. Make room on its disk or fix the disk, and then resume the run: muster resume job")
	fillForOneWrite()
	require.ErrorContains(t, own.Check(t.Context(), store.Layout{}, embedded.HostConfig{}), "no space left on device")
	b.open.Store(true)
	u.exits(0, "resume", "job")
}
