package sshrunner_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/testkit/sshtest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	sshrunner "github.com/muster-fleet/muster/services/ssh-runner"
	"github.com/muster-fleet/muster/services/ssh-runner/spec"
)

func TestOnlyWaitIsPatientWithAWrongUser(t *testing.T) {
	f := start(t)
	for _, result := range []api.Result{
		f.bus.Do(try(spec.Run, with{"user": "nobody", "script": "true"})),
		f.bus.Do(try(spec.Run, with{"user": "nobody", "script": "true", "read_only": true})),
		f.bus.Do(try(spec.Reboot, with{"user": "nobody", "command": []string{"true"}})),
	} {
		assert.Equal(t, spec.ReasonLoginDenied, result.Reason)
		assert.Contains(t, result.Message, "nobody@127.0.0.1:")
	}
	f.bus.Open(try(spec.Wait, with{"user": "nobody"})).Progress("permission denied")
}

func TestADeadHostIsGivenUpBeforeTheTimeout(t *testing.T) {
	f := start(t)
	f.Down.Store(true)
	result := f.bus.Do(try(spec.Run, with{"script": "true"}))
	assert.Equal(t, api.ReasonUnreachable, result.Reason)
	assert.Contains(t, result.Message, "Nothing was run")
}

func TestTheInventorysLoginIsOnlyForTheTarget(t *testing.T) {
	f := start(t)
	do := func(params with) api.Result {
		params["script"] = "true"
		one := try(spec.Run, params)
		one.Login.User = "ansible"
		return f.bus.Do(one)
	}
	assert.Contains(t, do(with{}).Message, "ansible@")
	assert.Equal(t, api.Succeeded, do(with{"user": sshtest.User}).Status)
	assert.Equal(t, api.Succeeded, do(with{"host": "monitor"}).Status)
}

func TestAHostKeyIsTrustedOnlyIfThePlanSaysSo(t *testing.T) {
	f := start(t)
	require.NoError(t, os.Remove(f.KnownHosts))
	run := try(spec.Run, with{"script": "true"})
	assert.Equal(t, spec.ReasonHostKey, f.bus.Do(run).Reason)
	assert.Equal(t, spec.ReasonHostKey, f.bus.Do(try(spec.Wait, with{})).Reason)

	seeded := run
	seeded.Inputs = with{"host_key": string(ssh.MarshalAuthorizedKey(f.Key.PublicKey()))}
	assert.Equal(t, api.Succeeded, f.bus.Do(seeded).Status)

	accept := try(spec.Wait, with{"accept_host_key": "new"})
	accept.Check = true
	assert.Equal(t, seeded.Inputs["host_key"], f.bus.Do(accept).Outputs["host_key"].(string)+"\n")
	assert.NoFileExists(t, f.KnownHosts)
	accept.Check = false
	assert.Contains(t, f.bus.Do(accept).Message, "saved its host key")
	assert.Equal(t, api.Succeeded, f.bus.Do(run).Status)

	seeded.Inputs["host_key"] = string(ssh.MarshalAuthorizedKey(sshtest.NewKey(t, t.TempDir()+"/key").PublicKey()))
	assert.Contains(t, f.bus.Do(seeded).Message, "but the plan expects")
}

func TestTheAllowListsLimitUsersAndNetworks(t *testing.T) {
	for name, c := range map[string]struct {
		kind, entry string
		params      with
	}{
		"the configuration's user": {allow.Users, "other", with{}},
		"root":                     {allow.Users, sshtest.User, with{"become": true}},
		"the address":              {allow.Networks, "127.0.0.2", with{}},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, func(f *fixture) { require.NoError(t, f.policy.Limit(c.kind, c.entry)) })
			result := f.bus.Do(try(spec.Wait, c.params))
			assert.Equal(t, api.ReasonInvalid, result.Reason)
			assert.Contains(t, result.Message, "allow."+c.kind)
			assert.Zero(t, f.Logins.Load())
		})
	}
}

func TestBecomeNeedsSudoWithoutAPassword(t *testing.T) {
	f := start(t)
	become := try(spec.Run, with{"script": `echo "$VIA" >via`, "become": true})
	f.Program("sudo", "echo 'sudo: a password is required' >&2; exit 1")
	opened := f.bus.Open(become)
	assert.Equal(t, spec.ReasonNoShell, opened.Result().Reason)
	assert.Contains(t, opened.Text(), "a password is required")

	f.Program("sudo", `export VIA="sudo $1"; shift 2; exec "$@"`)
	assert.Equal(t, api.Succeeded, f.bus.Do(become).Status)
	assert.Equal(t, "sudo -n\n", f.read("via"))
}

func TestWaitJudgesCloudInit(t *testing.T) {
	f := start(t)
	wait := try(spec.Wait, with{"cloud_init": true})
	f.Program("cloud-init", "echo status: running")
	opened := f.bus.Open(wait)
	opened.Progress("still running")
	f.Program("cloud-init", "echo status: done; echo extended_status: degraded done; exit 2")
	assert.Equal(t, api.Succeeded, opened.Result().Status)

	for script, want := range map[string]string{
		"echo status: error; exit 1": "reports an error", "echo status: disabled": "is disabled", "exit 127": "does not work",
	} {
		f.Program("cloud-init", script)
		result := f.bus.Do(wait)
		assert.Equal(t, spec.ReasonCloudInitFailed, result.Reason)
		assert.Contains(t, result.Message, want)
	}
}

func TestAServiceOfItsOwnNeedsAConfiguration(t *testing.T) {
	assert.ErrorContains(t, sshrunner.ServeConfigured(t.Context(), worker.Config{}), "MUSTER_SSH_CONFIG")
}
