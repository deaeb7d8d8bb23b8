package spec_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

func TestParametersThatSaltWouldMisreadAreRefused(t *testing.T) {
	call, reboot, highstate := spec.Call.Action(), spec.Reboot.Action(), spec.Highstate.Action()
	for _, c := range []struct {
		action        action.Action
		with, refusal string
	}{
		{call, `{}`, "function: needs"},
		{call, `{"function": "pkg.install vim"}`, "function: needs"},
		{call, `{"function": "test.ping,cmd.run"}`, "function: needs"},
		{call, `{"function": "test.ping\n"}`, "function: needs"},
		{call, `{"function": 7}`, "function: cannot be a JSON number"},
		{call, `{"function": "a.b", "args": [1, "k=hunter2"]}`, "args: Salt would read item 2 as a keyword"},
		{call, `{"function": "a.b", "args": ["hunter2=\n"]}`, "args: Salt would read item 1"},
		{call, `{"function": "a.b", "args": ["größe.x-y=1"]}`, "args: Salt would read item 1"},
		{call, `{"function": "a.b", "args": ["a==b", "echo a=b", "1=2", "a=b\nc", ["a=b"]], "kwargs": {"k": "a=b"}}`, ""},
		{call, `{"function": "a.b", "args": [{"__kwarg__": true}]}`, "args: item 1 has the key __kwarg__"},
		{call, `{"function": "a.b", "kwargs": {"__pub_user": "root"}}`, "kwargs: names that begin with __"},
		{call, `{"function": "a.b", "args": [{"secret": "db"}]}`, "args: Salt would send this secret to every minion"},
		{call, `{"function": "a.b", "kwargs": {"k": [{"secret": "db"}]}}`, "kwargs: Salt would send this secret"},
		{call, `{"function": "a.b", "args": [{"secret": "db"}], "broadcast_secrets": true}`, ""},
		{reboot, `{"command": []}`, "command: needs a list"},
		{reboot, `{"command": ["shutdown -r now"]}`, "command: needs a list"},
		{highstate, `{"exclude": ["a,b"]}`, "exclude: \"a,b\" is not the name of one state"},
		{highstate, `{"pillar": {"k": {"secret": "db"}}}`, "pillar: Salt would send this secret"},
	} {
		var params action.Params
		require.NoError(t, json.Unmarshal([]byte(c.with), &params))
		_, err := c.action.Check(params)
		if c.refusal == "" {
			assert.NoError(t, err, c.with)
		} else if assert.ErrorContains(t, err, c.refusal, c.with) {
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}
