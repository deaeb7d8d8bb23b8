package embedded

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/internal/wire/trytext"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestReplacedAndDroppedTextIsNoDamageAndDamagedTextStopsNoRun(t *testing.T) {
	t.Parallel()
	h, err := openAt(t, filepath.Join(t.TempDir(), "server"))
	require.NoError(t, err)
	require.NoError(t, store.Ensure(t.Context(), h.coordinatorJS, store.Layout{LogSize: 40 << 20}))
	conn, err := h.connect(access.Admin)
	require.NoError(t, err)
	defer conn.Close()
	js, _ := jetstream.New(conn)
	for i := range 60 { // each text has three versions, and the stream overflows
		require.NoError(t, trytext.Put(t.Context(), js, trytext.Stored{ID: fmt.Sprint(i / 3), Text: api.Text{
			Service: "w", Run: "r", Stage: "s", Target: "a", Content: strings.Repeat("x", (i%3+1)*300<<10),
		}}))
	}
	killed := Store(filepath.Join(t.TempDir(), "server"))
	require.NoError(t, os.CopyFS(string(killed), os.DirFS(string(h.store))))
	found, err := killed.inspect()
	require.NoError(t, err)
	assert.Empty(t, found.warnings)

	blocks, _ := filepath.Glob(filepath.Join(broker.StreamDir(string(killed), api.StreamText), "msgs", "*.blk"))
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		data, err := os.ReadFile(block)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(block, []byte(strings.Replace(string(data), "xxxx", "xxyx", 1)), 0o600))
	}
	found, err = killed.inspect()
	require.NoError(t, err)
	assert.Contains(t, strings.Join(found.warnings, "\n"), "in MUSTER_TEXT")
	restarted, err := openAt(t, string(killed))
	require.NoError(t, err)
	info, err := store.Info(t.Context(), restarted.coordinatorJS, api.StreamText, "")
	require.NoError(t, err)
	assert.Zero(t, info.State.Msgs)
}
