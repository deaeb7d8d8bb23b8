package bridge

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestALateAnswerDoesNotUndoALaterOne(t *testing.T) {
	var published []string
	tr := newTracker(func(what, _ string, _ api.Fact) { published = append(published, what) })
	ids := []string{"web1"}

	early := tr.now()
	tr.accepted("web1", tr.now())
	tr.pinged(ids, map[string]bool{"web1": true}, tr.now())
	tr.listed(nil, early)
	tr.pinged(ids, nil, early)
	tr.listed(map[string]salt.Key{"web1": {Accepted: true}}, tr.now())
	assert.Equal(t, []string{"registered", "reachable"}, published)

	tr.pinged(ids, nil, tr.now())
	tr.listed(nil, tr.now())
	assert.Equal(t, []string{"unreachable", "unregistered"}, published[2:])
}
