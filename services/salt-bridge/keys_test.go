package saltbridge_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
)

var (
	otherFingerprint = strings.Repeat("ab:", 31) + "ab"
	replaced         = map[string]any{"old_key": "deleted", "key": "accepted"}
)

func replacing(try bustest.Try) bustest.Try { return with(try, "replace_key", true) }

// presented boots a new minion, and waits until its key is pending on the master.
func (s *site) presented(name string) {
	s.master.Boot(name)
	try := s.Open(registered(name))
	try.Progress("waiting to be accepted")
	try.Close()
}

// rebuilt reinstalls a minion, which gives it a new key, and waits until the master has denied that key.
func (s *site) rebuilt(name string) {
	s.master.Rebuild(name)
	<-s.Clock.After(time.Minute)
}

func TestAKnownFingerprintAcceptsThatKeyAndNoOther(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.presented("db1")
	own := s.master.Fingerprint("db1")
	seeded := func(fingerprint string) bustest.Try {
		try := registered("db1")
		try.Inputs = map[string]any{"fingerprint": fingerprint}
		return try
	}

	failed(t, s.Do(briefly(accepting(seeded(otherFingerprint)))), "key_mismatch", own)
	failed(t, s.Do(briefly(with(seeded(own), "fingerprint", otherFingerprint))), "key_mismatch", own)
	failed(t, s.Do(briefly(with(seeded(own), "accept", false))), "key_pending", "waiting to be accepted")
	assert.Equal(t, map[string]any{"key": "accepted"}, s.Do(seeded(own)).Changes)

	again := s.Do(replacing(with(registered("db1"), "fingerprint", strings.ToUpper(own))))
	succeeded(t, again, "accepted")
	assert.False(t, again.Changed)
	failed(t, s.Do(briefly(seeded(otherFingerprint))), "key_mismatch", own)
}

func TestReplaceKeyByFingerprintNeedNotWaitForTheNewKey(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.master.Inject("web1", saltsim.NeverRegisters, 1)
	s.master.Rebuild("web1")
	try := s.Open(replacing(with(registered("web1"), "fingerprint", s.master.Fingerprint("web1"))))
	try.Progress("the old key is deleted")
	s.master.Heal("web1")
	assert.Equal(t, replaced, try.Result().Changes)
	succeeded(t, s.Do(reachable("web1")), "answers")
}

func TestReplaceKeyDeletesOnceInATryEvenIfTheBridgeRestarts(t *testing.T) {
	s := start(t, saltsim.Config{AutoAccept: true, Register: time.Minute})
	var deletions atomic.Int32
	s.through(func(request string, deliver func() (*http.Response, error)) (*http.Response, error) {
		if strings.Contains(request, "key.delete") {
			deletions.Add(1)
		}
		return deliver()
	})
	try := s.Open(replacing(with(registered("web1"), "fingerprint", otherFingerprint)))
	try.Progress("the old key is deleted")
	<-s.Clock.After(3 * time.Minute)
	assert.EqualValues(t, 1, deletions.Load())
	s.stop()
	s.startBridge()
	result := try.Result()
	failed(t, result, "key_mismatch", "not the expected fingerprint")
	assert.Equal(t, map[string]any{"old_key": "deleted"}, result.Changes)
	assert.EqualValues(t, 1, deletions.Load())
}

func TestWithNoFingerprintOnlyASilentKeyWithARivalIsReplaced(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.master.Inject("web1", saltsim.DoesNotAnswer, saltsim.Always)
	silent := s.Do(replacing(registered("web1")))
	succeeded(t, silent, "accepted")
	assert.False(t, silent.Changed)

	s.master.Heal("web1")
	old := s.master.Fingerprint("web1")
	s.rebuilt("web1")
	assert.Equal(t, map[string]any{"old_key": "deleted"}, s.Do(checking(replacing(registered("web1")))).Changes)
	failed(t, s.Do(briefly(registered("web1"))), "key_denied", "second key")

	s.master.SetFingerprint("web1", old) // the host with the old key is still up, and answers
	answering := s.Do(replacing(registered("web1")))
	succeeded(t, answering, "accepted")
	assert.False(t, answering.Changed)
	s.master.Inject("web1", saltsim.AnswersWithError, saltsim.Always)
	assert.False(t, s.Do(replacing(registered("web1"))).Changed, "an error is an answer too")
	s.master.Heal("web1")

	s.rebuilt("web1")
	assert.Equal(t, replaced, s.Do(replacing(registered("web1"))).Changes)
	succeeded(t, s.Do(reachable("web1")), "answers")
}

func TestKeyAbsent(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.master.Reject("web")
	deleted := map[string]any{"key": "deleted"}
	assert.Equal(t, deleted, s.Do(checking(keyAbsent("web"))).Changes)
	assert.Equal(t, deleted, s.Do(keyAbsent("web")).Changes)
	again := s.Do(keyAbsent("web"))
	succeeded(t, again, "no key")
	assert.False(t, again.Changed)

	s.master.Inject("web1", saltsim.KeyStays, saltsim.Always)
	failed(t, s.Do(briefly(keyAbsent("web1"))), "unreachable", "did not delete")
}
