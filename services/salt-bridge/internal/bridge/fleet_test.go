package bridge

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestALateAnswerDoesNotUndoALaterOne(t *testing.T) {
	var published []string
	f := newFleet(func(what, _ string, _ api.Fact) { published = append(published, what) })
	ids := []string{"web1"}

	early := f.now()
	f.accepted("web1", f.now())
	f.pinged(ids, map[string]bool{"web1": true}, f.now())
	f.listed(nil, early)
	f.pinged(ids, nil, early)
	f.listed(map[string]salt.Key{"web1": {Accepted: true}}, f.now())
	assert.Equal(t, []string{"registered", "reachable"}, published)

	f.pinged(ids, nil, f.now())
	f.listed(nil, f.now())
	assert.Equal(t, []string{"unreachable", "unregistered"}, published[2:])
}
