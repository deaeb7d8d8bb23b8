package brief_test

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/text/brief"
)

func TestListsAreCutOnlyPastTheLimit(t *testing.T) {
	names := []string{"a", "b", "c"}
	assert.Equal(t, names, brief.List(names, 3))
	assert.Equal(t, []string{"a", "and 2 more"}, brief.List(names, 1))
	assert.Equal(t, []string{"a", "b", "c"}, names, "the caller's list is not changed")
	assert.Equal(t, "a, b, c", brief.Join(names, 3))
	assert.Equal(t, "a, b and 1 more", brief.Join(names, 2))
	assert.Equal(t, "a, b, c and 7 more", brief.JoinSample(names, 10))
	assert.NoError(t, brief.Errors(nil, 1))
	assert.EqualError(t, brief.Errors([]error{io.EOF, io.EOF, io.EOF}, 1), "EOF\nand 2 more")
}
