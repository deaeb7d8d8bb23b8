package bridge

import (
	"sync"

	"github.com/muster-fleet/muster/internal/backend/salt"
)

// inbox hands the answers on the event stream to the tries that wait for them. It has one slot for each minion, so an
// abandoned try leaves little behind. An answer that misses its slot is read from the job cache instead.
type inbox struct {
	mu    sync.Mutex
	slots map[string]slot
}

type slot struct {
	jid    string
	answer *salt.Return
}

// collect returns a job's answer if it has come, and otherwise keeps the minion's slot for it.
func (in *inbox) collect(minion, jid string) *salt.Return {
	in.mu.Lock()
	defer in.mu.Unlock()
	if s := in.slots[minion]; s.jid == jid && s.answer != nil {
		delete(in.slots, minion)
		return s.answer
	}
	in.keep(minion, jid)
	return nil
}

// expect keeps the minion's slot for a job's answer.
func (in *inbox) expect(minion, jid string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.keep(minion, jid)
}

func (in *inbox) keep(minion, jid string) {
	if in.slots == nil {
		in.slots = map[string]slot{}
	}
	in.slots[minion] = slot{jid: jid}
}

// deliver tells whether anyone was waiting for the job that returned.
func (in *inbox) deliver(e salt.Event) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if s, ok := in.slots[e.Minion]; !ok || s.jid != e.JID {
		return false
	}
	in.slots[e.Minion] = slot{jid: e.JID, answer: e.Return}
	return true
}
