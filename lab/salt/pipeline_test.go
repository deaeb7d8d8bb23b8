package salt_test

// The function installInfraKvm in Mirantis's Jenkins pipeline library has several bugs. Each TestPipeline test checks
// that muster avoids one of them. The tests run the built program against the simulated Salt master, and can alter the
// master's responses.

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
)

const awaitVMs = `
targets: {vms: {salt_control: "I@salt:control"}}
stages: [{name: registered, action: salt.registered, targets: vms, timeout: 1s}]
`

func TestPipeline01EveryClusterIsRead(t *testing.T) {
	p := simulate(t, 0, "a.one", "b.two")
	p.hypervisor(object{"first": cluster("one", object{"a": on("kvm1")}), "second": cluster("two", object{"b": on("kvm1")})})
	assert.Equal(t, map[string]string{"registered a.one": "succeeded", "registered b.two": "succeeded"},
		verdicts(p.run(awaitVMs, 0)))
}

func TestPipeline02ANodeWithoutANameGoesByItsKey(t *testing.T) {
	p := simulate(t, 0, "named.dc")
	p.hypervisor(object{"c": cluster("dc", object{"bare": on("kvm1"), "key": object{"name": "named", "provider": "kvm1"}})})
	assert.Equal(t, map[string]string{"registered named.dc": "succeeded", "registered bare.dc": "failed timeout"},
		verdicts(p.run(awaitVMs, 3)))
}

func TestPipeline03OnlyVMsThatAreProvidedAreAwaited(t *testing.T) {
	p := simulate(t, 0, "a.dc")
	p.hypervisor(object{"c": cluster("dc", object{"a": on("kvm1"), "b": on("kvm10")})})
	assert.Equal(t, map[string]string{"registered a.dc": "succeeded"}, verdicts(p.run(awaitVMs, 0)))
}

func TestPipeline04NoVMsIsNotAllUp(t *testing.T) {
	p := simulate(t, 0)
	p.hypervisor(object{})
	ended := p.sh.Run("muster", "run", p.sh.File(awaitVMs))
	assert.Equal(t, 2, ended.Code)
	assert.Contains(t, ended.Err, "vms")
	assert.Equal(t, 1, p.sent("pillar.keys"))
}

func TestPipeline05OnlyAnAcceptedKeyOfThatVeryNamePasses(t *testing.T) {
	p := simulate(t, 0, "web10", "denied", "fine")
	p.Boot("pending")
	p.Rebuild("denied")
	p.Reject("rejected")
	plan := `
targets: {all: [web1, pending, rejected, denied, fine]}
stages: [{name: key, action: salt.registered, targets: all, timeout: 1s}]
`
	assert.Equal(t, map[string]string{
		"key web1": "failed timeout", "key pending": "failed key_pending", "key rejected": "failed key_rejected",
		"key denied": "failed key_denied", "key fine": "succeeded",
	}, verdicts(p.run(plan, 3)))
}

func TestPipeline06AnErrorIsPacedBoundedAndCalledByItsName(t *testing.T) {
	p := simulate(t, 0, "web1")
	p.onRequest(func(w http.ResponseWriter, request string, _ func(http.ResponseWriter)) bool {
		broken := strings.Contains(request, "key.list_all")
		if broken {
			w.WriteHeader(http.StatusInternalServerError)
		}
		return broken
	})
	began := time.Now()
	const plan = "{targets: {all: [web1]}, stages: [{name: key, action: salt.registered, targets: all, timeout: 3s}]}"
	row := p.run(plan, 1)["key web1"]
	assert.Equal(t, "failed unreachable", verdict(row))
	assert.Contains(t, row.Message, "500 Internal Server Error")
	assert.LessOrEqual(t, p.sent("key.list_all"), int(time.Since(began).Seconds())+1)
}

func TestPipeline07AMissingVMHoldsUpNoOther(t *testing.T) {
	p := simulate(t, time.Millisecond, "b")
	run := p.sh.Start("muster", "run", p.sh.File(`
targets: {all: [a, b]}
stages:
  - {name: key, action: salt.registered, targets: all, timeout: 1h}
  - {name: ntp, action: salt.state, targets: all, with: {states: ntp}}
`))
	require.Eventually(t, func() bool { return p.Counts().Applied["b"] == 1 }, waitTimeout, 50*time.Millisecond)
	p.Add("a")
	assert.Equal(t, 0, run.Wait())
}

func TestPipeline08APingThatIsNotAnsweredFails(t *testing.T) {
	p := simulate(t, 0, "up", "down")
	p.Inject("down", saltsim.DoesNotAnswer, saltsim.Always)
	rows := p.run("{targets: {all: [up, down]}, stages: [{name: ping, action: salt.reachable, targets: all, timeout: 1s}]}", 3)
	assert.Equal(t, map[string]string{"ping up": "succeeded", "ping down": "failed timeout"}, verdicts(rows))
}

func TestPipeline09AToleratedStageIsToleratedAfterItsRetries(t *testing.T) {
	p := simulate(t, time.Millisecond, "kvm1")
	p.Inject("kvm1", saltsim.StateFails, 2)
	var mu sync.Mutex
	var sent []time.Time
	p.onRequest(func(_ http.ResponseWriter, request string, _ func(http.ResponseWriter)) bool {
		mu.Lock()
		defer mu.Unlock()
		if strings.Contains(request, "state.sls") {
			sent = append(sent, time.Now())
		}
		return false
	})
	rows := p.run(`
targets: {all: [kvm1]}
stages:
  - {name: minion, action: salt.state, targets: all, with: {states: salt.minion},
     retries: 1, retry_delay: 3s, ignore_errors: true}
  - {name: libvirt, action: salt.state, targets: all, with: {states: libvirt}, retries: 1, retry_delay: 1h}
`, 0)
	assert.Equal(t, map[string]string{"minion kvm1": "failed state_failed", "libvirt kvm1": "succeeded"}, verdicts(rows))
	mu.Lock()
	defer mu.Unlock()
	require.Len(t, sent, 3)
	assert.GreaterOrEqual(t, sent[1].Sub(sent[0]), 3*time.Second, "the pause follows the failure")
}

func TestPipeline10ARetryTouchesOnlyTheMinionThatFailed(t *testing.T) {
	p := simulate(t, time.Millisecond, "good", "bad")
	p.Inject("bad", saltsim.StateFails, 1)
	var lost atomic.Bool
	p.onRequest(func(w http.ResponseWriter, request string, deliver func(http.ResponseWriter)) bool {
		if !strings.Contains(request, "state.sls") || lost.Swap(true) {
			return false
		}
		deliver(httptest.NewRecorder())
		w.WriteHeader(http.StatusGatewayTimeout)
		return true
	})
	p.run(`
targets: {all: [good, bad]}
stages: [{name: ntp, action: salt.state, targets: all, with: {states: ntp}, retries: 3, retry_delay: 0}]
`, 0)
	assert.Equal(t, map[string]int{"good": 1, "bad": 2}, p.Counts().Applied)
	assert.Equal(t, 1, p.sent("state.sls", `"good"`))
}

func TestPipeline11OnlyOutcomesOfStatesAreASuccess(t *testing.T) {
	answers := map[string]string{"no": `false`, "text": `"Minion did not return."`, "render": `["Rendering SLS failed"]`}
	p := simulate(t, time.Hour, "no", "text", "render", "absent")
	p.onRequest(func(w http.ResponseWriter, request string, _ func(http.ResponseWriter)) bool {
		var asked []struct{ Fun, JID string }
		if json.Unmarshal([]byte(request), &asked) != nil || asked[0].Fun != "jobs.list_job" {
			return false
		}
		results := object{}
		for id, answer := range answers {
			results[id] = object{"return": json.RawMessage(answer), "retcode": 0}
		}
		job := object{"jid": asked[0].JID, "Function": "state.sls", "Minions": []string{"absent"}, "Result": results}
		return json.NewEncoder(w).Encode(object{"return": []any{job}}) == nil
	})
	const plan = `
targets: {all: [%s]}
stages: [{name: ntp, action: salt.state, targets: all, with: {states: ntp, resend: true}, timeout: %s}]
`
	assert.Equal(t, map[string]string{
		"ntp no": "failed state_error", "ntp text": "failed state_error", "ntp render": "failed state_error",
	}, verdicts(p.run(fmt.Sprintf(plan, "'no', text, render", "1h"), 1)))
	assert.Equal(t, "failed timeout", verdict(p.run(fmt.Sprintf(plan, "absent", "1s"), 1)["ntp absent"]))

	p.onRequest(func(w http.ResponseWriter, request string, _ func(http.ResponseWriter)) bool {
		return strings.Contains(request, `"client"`) && json.NewEncoder(w).Encode(object{}) == nil
	})
	assert.Equal(t, "failed unreachable", verdict(p.run(fmt.Sprintf(plan, "absent", "1s"), 1)["ntp absent"]))
}

func TestPipeline12ADeadMinionThatMatchesIsAFailure(t *testing.T) {
	p := simulate(t, 0, "kvm1", "kvm2", "web1")
	p.Inject("kvm2", saltsim.DoesNotAnswer, saltsim.Always)
	rows := p.run(`
targets: {all: {salt: "kvm*"}}
stages: [{name: ping, action: salt.reachable, targets: all, timeout: 1s}]
`, 3)
	assert.Equal(t, map[string]string{"ping kvm1": "succeeded", "ping kvm2": "failed timeout"}, verdicts(rows))
}

func TestPipeline13AFullBatchARenewedTokenAndTodaysTargets(t *testing.T) {
	const minions = 50
	p := simulate(t, time.Millisecond)
	for i := 1; i <= minions; i++ {
		p.Add(fmt.Sprint("cmp", i))
	}
	var voided atomic.Bool
	p.onRequest(func(_ http.ResponseWriter, request string, _ func(http.ResponseWriter)) bool {
		if strings.Contains(request, "saltutil.running") && !voided.Swap(true) {
			p.RestartAPI()
		}
		return false
	})
	rows := p.run(`
targets: {all: {salt: "cmp*"}}
stages: [{name: ntp, action: salt.state, targets: all, with: {states: ntp}, serial: "100%"}]
`, 0)
	assert.Len(t, rows, minions)
	assert.Len(t, p.Counts().Applied, minions)
	assert.LessOrEqual(t, p.Counts().Published, minions/2, "the minions share their jobs")
	assert.Equal(t, 2, p.Counts().Logins)
	assert.Zero(t, p.sent("expr_form"))
}

func TestTheExampleDoesAllOfInstallInfraKvm(t *testing.T) {
	p := simulate(t, time.Millisecond, "cfg01")
	p.SetPillar("cfg01", object{"linux": object{"system": object{}}})
	p.hypervisor(object{"c": cluster("dc", object{"ctl01": on("kvm1")})})
	p.onRequest(func(_ http.ResponseWriter, request string, _ func(http.ResponseWriter)) bool {
		if strings.Contains(request, `["salt.control"]`) {
			p.Add("ctl01.dc")
		}
		return false
	})
	report, code := p.sh.Report("run", filepath.Join(labtest.Root(), "examples", "install-infra-kvm.yaml"))
	assert.Equal(t, 0, code)
	assert.ElementsMatch(t, []string{
		"refresh cfg01", "refresh kvm1", "minion kvm1", "system kvm1", "libvirt kvm1", "control kvm1",
		"registered ctl01.dc", "reachable ctl01.dc", "refresh-all ctl01.dc", "refresh-all cfg01",
	}, slices.Collect(maps.Keys(musterlab.Rows(report))))
	assert.Equal(t, map[string]int{"kvm1": 4}, p.Counts().Applied)
	assert.Equal(t, map[string]int{"cfg01": 2, "kvm1": 1, "ctl01.dc": 1}, p.Counts().Refreshed)
}
