package bridge

import (
	"sync"

	"github.com/muster-fleet/muster/internal/backend/salt"
)

// inbox passes job results from the event stream to the tries that wait for them. Each minion has one slot, which a try
// reserves for its job. So abandoned tries cannot make the inbox grow. A result whose job has not reserved the slot is
// dropped, and the try reads that result from the master's job cache instead.
type inbox struct {
	mu    sync.Mutex
	slots map[string]slot
}

type slot struct {
	jid    string
	answer *salt.Return
}

// collect returns a job's result if the result has arrived. Otherwise it reserves the minion's slot for the job and
// returns nil.
func (in *inbox) collect(minion, jid string) *salt.Return {
	in.mu.Lock()
	defer in.mu.Unlock()
	if s := in.slots[minion]; s.jid == jid && s.answer != nil {
		delete(in.slots, minion)
		return s.answer
	}
	in.reserve(minion, jid)
	return nil
}

// expect reserves the minion's slot for a job's result.
func (in *inbox) expect(minion, jid string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.reserve(minion, jid)
}

func (in *inbox) reserve(minion, jid string) {
	if in.slots == nil {
		in.slots = map[string]slot{}
	}
	in.slots[minion] = slot{jid: jid}
}

// deliver stores the result from a JobReturned event, but only if the minion's slot is reserved for that job. It
// reports whether it stored the result.
func (in *inbox) deliver(e salt.Event) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if s, ok := in.slots[e.Minion]; !ok || s.jid != e.JID {
		return false
	}
	in.slots[e.Minion] = slot{jid: e.JID, answer: e.Return}
	return true
}
