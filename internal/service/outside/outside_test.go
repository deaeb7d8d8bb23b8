package outside_test

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/service/outside"
	"github.com/muster-fleet/muster/pkg/action"
)

const manifest = `{
  "v": 1, "name": "dns", "noun": "record",
  "actions": [{"name": "dns.record", "effect": "changes", "timeout": "1m", "params": {"ttl": {"type": "count"}}}],
  "sources": [{"name": "zone", "query": {"type": "list", "of": {"type": "text"}}}],
  "settings": [{"key": "dns.key", "type": "text", "secret": true}]
}`

func write(t testing.TB, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o700))
	return path
}

// program writes a fake worker executable, and returns its path. The executable prints the manifest for the command
// `manifest`, and runs script for any other command.
func program(t *testing.T, script string) string {
	return write(t, "worker", "#!/bin/sh\n[ $1 = manifest ] && echo '"+manifest+"' && exit\n"+script)
}

func TestAManifestIsReadAsPeopleSaveIt(t *testing.T) {
	for _, path := range []string{
		write(t, "dns.json", manifest), write(t, "DNS.JSON", "\uFEFF"+strings.ReplaceAll(manifest, "\n", "\r\n\r\n")),
	} {
		w, err := outside.Load(path)
		require.NoError(t, err)
		timeout, err := w.Actions[0].Check(action.Params{"ttl": json.RawMessage("60")})
		assert.Equal(t, []any{"dns", action.Changes, time.Minute, nil}, []any{w.Name, w.Actions[0].Effect, timeout, err})
	}
}

func TestABadManifestIsRefusedWithItsCause(t *testing.T) {
	edit := func(old, replacement string) string {
		return write(t, "dns.json", strings.Replace(manifest, old, replacement, 1))
	}
	deep := strings.Repeat(`"list", "of": {"type": `, 50) + `"text"` + strings.Repeat("}", 50)
	for want, path := range map[string]string{
		"line 3 is not JSON":      edit(`"actions": [`, `"actions" [`),
		"needs a newer muster":    edit(`"v": 1`, `"v": 2`),
		`unknown field "efect"`:   edit(`"effect"`, `"efect"`),
		"has no effect":           edit(`"effect": "changes",`, ""),
		`ttl: unknown type "int"`: edit(`"count"`, `"int"`),
		"nested more than":        edit(`"count"`, deep),
		"at most 64 letters":      edit(`"ttl"`, `"t\" distinct:\"true"`),
		"at most 1 MiB":           edit("{", "{"+strings.Repeat(" ", 1<<20)),

		"build the worker first":   filepath.Join(t.TempDir(), "absent"),
		"exit status 3: no config": write(t, "worker", "#!/bin/sh\necho no config >&2; exit 3"),
		"neither an executable":    t.TempDir(),
		"must print only JSON":     write(t, "worker", "#!/bin/sh\necho usage: worker"),
		"printed more than 1 MiB":  write(t, "worker", "#!/bin/sh\nyes"),
	} {
		_, err := outside.Load(path)
		assert.ErrorContains(t, err, want)
	}
}

func TestOneProcessValidatesManyTargetsAndGetsNoCredentials(t *testing.T) {
	t.Setenv("MUSTER_MAAS_API_KEY", "a:b:c")
	t.Setenv("NATS_URL", "nats://operator:password@127.0.0.1")
	w, err := outside.Load(program(t,
		`while read -r _; do n=$((n+1)); echo "{\"key\": \"ttl\", \"error\": \"$n$MUSTER_MAAS_API_KEY$NATS_URL\"}"; done`))
	require.NoError(t, err)
	for _, want := range []string{"1", "2", "3"} {
		_, err = w.Actions[0].Check(nil)
		assert.Equal(t, &action.KeyError{Key: "ttl", Message: want}, err)
	}
}

func TestAValidationThatCrashesRefusesThePlan(t *testing.T) {
	w, err := outside.Load(program(t, "read -r _; echo panic: nil map >&2; exit 2"))
	require.NoError(t, err)
	for range 2 {
		assert.ErrorContains(t, w.Sources[0].Check(json.RawMessage("[]")), "panic: nil map")
	}
}

func TestAChildThatNeverServesIsGivenUp(t *testing.T) {
	var log bytes.Buffer
	crash := program(t, `printf 'panic: bad key hunter2\n\nmain.main()\n\t/src/main.go:12 +0x1d\n' >&2; exit 2`)
	assert.ErrorContains(t, outside.Run(t.Context(), crash, outside.Launch{}, zerolog.New(&log)), "5 times before it began")
	assert.Equal(t, 5, strings.Count(log.String(), "/src/main.go:12"))
	assert.NotContains(t, log.String(), "hunter2")

	fatal := program(t, `echo '{"level": "fatal", "message": "dns.key is wrong"}' >&2; exit 2`)
	assert.EqualError(t, outside.Run(t.Context(), fatal, outside.Launch{}, zerolog.Nop()), "dns.key is wrong")
}

func TestAChildThatHasServedIsRestartedWithoutWhatItStarted(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	pids := filepath.Join(t.TempDir(), "pids")
	child := program(t, `sleep 600 & echo $! >>`+pids+`; echo '`+outside.ServingLine+`'
		[ $(wc -l <`+pids+`) = 6 ] && echo '{"level": "error", "message": "sixth"}'; exit 1`)
	log := zerolog.New(&cancelOnWrite{cancel: cancel}).Level(zerolog.ErrorLevel)
	require.NoError(t, outside.Run(ctx, child, outside.Launch{}, log))
	text, err := os.ReadFile(pids)
	require.NoError(t, err)
	assert.Len(t, strings.Fields(string(text)), 6)
	for pid := range strings.FieldsSeq(string(text)) {
		assert.Eventually(t, func() bool {
			arguments, _ := os.ReadFile("/proc/" + pid + "/cmdline") // empty once it has been killed
			return len(arguments) == 0
		}, time.Minute, time.Millisecond)
	}
}

// cancelOnWrite is a log buffer that cancels a context as soon as the child process logs anything.
type cancelOnWrite struct {
	bytes.Buffer
	cancel context.CancelFunc
}

func (c *cancelOnWrite) Write(data []byte) (int, error) {
	c.cancel()
	return c.Buffer.Write(data)
}

func TestAChildIsAskedToStopBeforeItIsKilled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	log := &cancelOnWrite{cancel: cancel}
	child := program(t, `say() { echo "{\"level\": \"info\", \"message\": \"$1\"}"; }
		read -r launch; say "got $(echo "$launch" | tr -d '"')"; read -r word; say "told to $word"`)
	require.NoError(t, outside.Run(ctx, child, outside.Launch{Backend: "east"}, zerolog.New(log)))
	assert.Regexp(t, `(?s)got .*east.*told to stop`, log.String())
}
