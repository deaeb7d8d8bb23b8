package kvmprovisioner_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/backend/hypervisor/virtsim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// previewSite is a site whose hypervisor has 16GiB, and whose image server has only /there.img.
type previewSite struct {
	*site
	url      string
	requests atomic.Int32
}

func newPreviewSite(t *testing.T) *previewSite {
	s := &previewSite{site: newSiteWith(t, &hypervisor.Resources{
		CPUs: []int{0, 1}, MemoryMiB: 16 << 10, PoolFree: 1 << 30, EFI: true, Networks: []string{"default"},
	})}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		switch {
		case r.Method != http.MethodGet:
			w.WriteHeader(http.StatusMethodNotAllowed)
		case r.URL.Path == "/there.img":
			_, _ = w.Write(virtsim.Image())
		case r.URL.Path == "/endless.img":
			_, _ = w.Write(append(virtsim.Image(), make([]byte, 64<<10)...))
			<-r.Context().Done()
		case r.URL.Path == "/login":
			_, _ = w.Write([]byte(strings.Repeat("<html>", 100)))
		case r.URL.Path == "/busy.img":
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	t.Cleanup(server.Close)
	s.url, s.cfg.HTTPClient = server.URL, server.Client()
	s.cfg.Worker.Secrets = t.TempDir()
	s.serve()
	return s
}

// in returns the try of the VM a in the stage named "stage". The plan's groups are a, b, both, their hypervisor kvm,
// and the image's server mirror.
func (s *previewSite) in(stages ...string) bustest.Try {
	s.t.Helper()
	text := "targets: {a: [{name: a, parent: kvm01}], b: [{name: b, parent: kvm01}], kvm: [kvm01], both: [a, b],\n" +
		"  mirror: [{name: mirror, address: 127.0.0.1}]}\n" +
		"stages:\n  - {" + strings.Join(stages, "}\n  - {") + "}"
	p, err := plan.Parse(services.Catalog(), "plan.yaml", []byte(strings.ReplaceAll(text, "URL", s.url)))
	require.NoError(s.t, err)
	i := slices.IndexFunc(p.Stages, func(s plan.Stage) bool { return s.Name == "stage" })
	try := bustest.Try{Action: spec.Present.Action(), Target: "a", Parent: "kvm01", Plan: p, Timeout: time.Minute}
	if p.Stages[i].Action == spec.Absent.Name {
		try.Action = spec.Absent.Action()
	}
	params, err := json.Marshal(p.Params(i, 0))
	require.NoError(s.t, err)
	require.NoError(s.t, json.Unmarshal(params, &try.With))
	return try
}

func checked(try bustest.Try, unapplied ...task.Unapplied) bustest.Try {
	try.Check, try.Unapplied = true, unapplied
	return try
}

func present(name, targets, params string) string {
	return fmt.Sprintf("name: %s, action: vm.present, targets: %s, with: {%s}", name, targets, params)
}

var (
	removedFirst      = task.Unapplied{Stage: "remove", Action: "vm.absent", Target: "a"}
	hypervisorChanges = task.Unapplied{Stage: "deploy", Action: "maas.deploy", Target: "kvm01"}
)

func TestACheckAsksTheImagesServer(t *testing.T) {
	s := newPreviewSite(t)
	image := func(path string, more ...string) bustest.Try {
		return s.in(present("stage", "a", fmt.Sprintf(`memory: 1GiB, image: "URL%s"%s`, path, strings.Join(more, ""))))
	}
	s.fails(checked(image("/gone.img")), "bad_image", "404 Not Found")
	assert.EqualValues(t, 1, s.requests.Load())
	s.fails(checked(image("/login")), "bad_image", "neither qcow2 nor a raw disk")
	s.fails(checked(image("/busy.img")), api.ReasonUnreachable, "503")
	assert.Equal(t, api.ReasonUnchecked, s.succeeds(checked(image("/busy.img"), task.Unapplied{Stage: "mirror"})).Reason)
	assert.Empty(t, s.succeeds(checked(image("/endless.img"))).Reason, "the check hangs up after the image's start")
	withChecksum := s.succeeds(checked(image("/there.img", ", checksum: "+strings.Repeat("a", 64))))
	assert.Equal(t, api.ReasonUnchecked, withChecksum.Reason)
	assert.Contains(t, withChecksum.Message, "checksum")
	assert.Empty(t, s.volumes())

	s.Inject("kvm02", virtsim.Unreachable, virtsim.Always)
	gone, there := checked(image("/gone.img"), hypervisorChanges), checked(image("/there.img"), hypervisorChanges)
	gone.Parent, there.Parent = "kvm02", "kvm02"
	s.fails(gone, "bad_image", "404 Not Found")
	assert.Equal(t, api.ReasonUnchecked, s.succeeds(there).Reason, "the hypervisor is not installed yet")
}

func TestACheckFailsABlankVMOnlyIfNothingCouldInstallIt(t *testing.T) {
	s := newPreviewSite(t)
	const ssh = "name: ssh, action: port.wait, targets: a, with: {port: 22}"
	blank := present("stage", "a", "memory: 1GiB")
	s.fails(checked(s.in(blank, ssh)), "no_image", "stage ssh (port.wait) needs its guest")
	s.fails(checked(s.in(blank, "name: up, action: vm.wait, targets: a", "name: key, action: salt.registered, targets: a"),
		hypervisorChanges), "no_image", "stage key")
	for name, stages := range map[string][]string{
		"nothing waits": {blank},
		"another VM":    {blank, "name: ssh, action: port.wait, targets: b, with: {port: 22}"},
		"another host":  {blank, "name: vnc, action: port.wait, targets: a, with: {port: 5900, host: kvm01}"},
		"a condition":   {blank, ssh + `, unless: "${{ stages.stage.changed }}"`},
		"UEFI":          {present("stage", "a", "memory: 1GiB, firmware: efi"), ssh},
		"MAAS":          {blank, "name: deploy, action: maas.deploy, targets: a", ssh},
		"a person":      {blank, "name: installed, action: event.wait, targets: a, with: {event: installed}", ssh},
	} {
		assert.Equal(t, api.Succeeded, s.Do(checked(s.in(stages...))).Status, name)
	}
	s.succeeds(s.in(blank))
	s.succeeds(s.in("name: stage, action: vm.absent, targets: a, with: {keep_volumes: true}"))
	s.succeeds(checked(s.in(blank, ssh))) // somebody may have installed a system on the disk
}

func TestACheckJudgesAVMAfterTheEarlierStages(t *testing.T) {
	s := newPreviewSite(t)
	s.succeeds(vm("a", with{"memory": "10GiB"}))
	const remove, keep = "name: remove, action: vm.absent, targets: a", ", with: {keep_volumes: true}"

	larger := s.succeeds(checked(s.in(remove, present("stage", "a", "memory: 12GiB")), removedFirst))
	assert.Equal(t, api.Result{
		Status: api.Succeeded, Message: "would change", Changed: true, Changes: with{"domain": "1 vCPU, 12GiB on kvm01"},
	}, larger)
	s.fails(checked(s.in(remove, present("stage", "a", "memory: 17GiB")), removedFirst), "does_not_fit", "not 17GiB")
	second := s.in(remove, present("other", "b", "memory: 8GiB"), present("stage", "a", "memory: 12GiB"))
	s.fails(checked(second, removedFirst), "does_not_fit", "its 2 VMs need 20GiB")
	crowded := s.in(remove, present("stage", "both", "memory: 9GiB"))
	s.fails(checked(crowded, removedFirst, task.Unapplied{Action: "salt.state", Target: "kvm01"}), "does_not_fit", "18GiB")
	assert.Equal(t, api.ReasonUnchecked, s.succeeds(checked(crowded, removedFirst, hypervisorChanges)).Reason)
	s.succeeds(checked(s.in(remove+keep, present("stage", "a", "memory: 1GiB")), removedFirst))
	s.fails(checked(s.in(remove+keep, present("stage", "a", "memory: 1GiB, disks: [{size: 9GiB}]")), removedFirst),
		"mismatch", "the size of disk system")

	inItsPlace := checked(s.in(remove, present("stage", "b", "memory: 12GiB")))
	inItsPlace.Target = "b"
	assert.Empty(t, s.succeeds(inItsPlace).Reason)
	assert.Equal(t, map[string]virtsim.Count{"a": once}, s.Counts())
}

func TestAVMThatCouldNotBeMadeAgainIsNotRemoved(t *testing.T) {
	s := newPreviewSite(t)
	s.succeeds(vm("a", with{"memory": "4GiB"}))
	s.succeeds(vm("b", with{"memory": "10GiB"}))
	const remove = "name: stage, action: vm.absent, targets: a"
	const stays = "the VM stays, because stage again could not make it again: "
	for params, want := range map[string][2]string{
		"memory: 17GiB":                         {"does_not_fit", stays + "kvm01 has 16GiB of memory, not 17GiB"},
		"memory: 7GiB":                          {"does_not_fit", "its 2 VMs need 17GiB"},
		"memory: 1GiB, nics: [{network: none}]": {"does_not_fit", "no active network none"},
		`memory: 1GiB, image: "URL/gone.img"`:   {"bad_image", stays + "cannot use the image: the image server answered 404"},
		`memory: 1GiB, image: "URL/busy.img"`:   {api.ReasonUnreachable, "the image server answered 503"},

		"memory: 1GiB, nics: [{network: default, model: banana}]": {"does_not_fit", "muster knows no NIC model banana"},
		"memory: 1GiB, cloud_init: {user_data: {secret: nope}}":   {api.ReasonInvalid, stays + `secret "nope"`},

		`memory: 1GiB, cloud_init: {user_data: {a: {secret: nope}, b: "${{ run.id }}"}}`: {api.ReasonInvalid, "nope"},
	} {
		try := s.in(remove, present("again", "a", params))
		s.fails(try, want[0], want[1])
		s.fails(checked(try), want[0], want[1])
	}
	s.fails(s.in(remove+", with: {keep_volumes: true}", present("again", "a", `memory: 1GiB, image: "URL/there.img"`)),
		"mismatch", "leave keep_volumes out")

	// The two VMs fit in the end, but the new a does not fit beside the old b.
	const removeBoth = "name: stage, action: vm.absent, targets: both"
	swap := present("again", "both", "memory: 8GiB")
	s.fails(s.in(removeBoth, swap), api.ReasonTimeout, "set barrier: true")
	assert.Equal(t, api.ReasonUnchecked, s.succeeds(checked(s.in(removeBoth, swap))).Reason)
	assert.Empty(t, s.succeeds(checked(s.in(removeBoth+", barrier: true", swap))).Reason)
	limited := s.in(removeBoth+", barrier: true", swap)
	limited.Only = []int{0}
	s.fails(limited, "does_not_fit", "its 2 VMs need 18GiB")

	state, err := s.connect().State(t.Context(), "a")
	require.NoError(t, err)
	require.Equal(t, hypervisor.Running, state)

	s.succeeds(checked(s.in(remove, present("again", "a", "memory: 17GiB, check_fit: false"))))
	fromRun := present("again", "a", `memory: 1GiB, image: "URL/${{ run.id }}.img", nics: [{network: "${{ run.id }}"}]`)
	assert.Empty(t, s.succeeds(checked(s.in(remove+", with: {keep_volumes: true}", fromRun))).Reason)
	s.fails(s.in(remove, present("again", "a", `memory: 1GiB, image: "URL/${{ target.name }}.img"`)), "bad_image", "404")
	newNetwork := present("again", "a", `memory: 1GiB, nics: [{network: new}], image: "URL/there.img"`)
	for _, unrelated := range []string{"salt.state, targets: mirror, with: {states: [web]}", "salt.refresh, targets: kvm"} {
		s.fails(s.in(remove, "name: other, action: "+unrelated, newNetwork), "does_not_fit", "no active network new")
	}
	wrongSum := present("again", "a", `memory: 1GiB, image: "URL/there.img", checksum: `+strings.Repeat("a", 64))
	s.fails(s.in(remove, wrongSum), "bad_image", stays+"cannot use the image")
	prepared := s.in(remove, "name: net, action: salt.state, targets: kvm, with: {states: [networks]}",
		newNetwork)
	result := s.succeeds(prepared)
	assert.Equal(t, "removed", result.Changes["domain"], "the stage in between may provide what is missing")
	assert.Equal(t, "fetched", result.Changes["image"])
}

func TestVMsThatTakeTurnsMustFreeMemoryFirst(t *testing.T) {
	s := newPreviewSite(t)
	s.succeeds(vm("a", with{"memory": "4GiB"}))
	s.succeeds(vm("b", with{"memory": "10GiB"}))
	const remove, create = "name: stage, action: vm.absent", "name: again, action: vm.present, with: {memory: 8GiB}"
	block := func(targets, limit string) bustest.Try {
		return s.in(fmt.Sprintf("name: roll, targets: %s, %s, stages: [{%s}, {%s}]", targets, limit, remove, create))
	}
	const tooLate = "has removed b, which it cannot do before this VM's turn is over; list the VMs that free memory first"
	limits := []string{"max_unavailable: 1", "serial: 1", "concurrency: 1", "max_unavailable: {per: parent, max: 1}"}
	for _, limit := range limits {
		for _, try := range []bustest.Try{block("[a, b]", limit), checked(block("[a, b]", limit))} {
			result := s.Do(try)
			assert.Equal(t, "does_not_fit", result.Reason, limit)
			assert.True(t, strings.HasSuffix(result.Message, tooLate), result.Message)
		}
		assert.Empty(t, s.succeeds(checked(block("[b, a]", limit))).Reason, limit)
	}
	assert.Equal(t, api.ReasonUnchecked, s.succeeds(checked(block("[a, b]", "max_unavailable: 2"))).Reason)
	s.fails(block("[a, b]", "max_unavailable: 2"), api.ReasonTimeout, "free memory first); still waiting for b after 1m")
	s.fails(s.in(remove+", targets: both, serial: 1", create+", targets: both"),
		"does_not_fit", tooLate+", or set barrier: true on stage stage")
	assert.Equal(t, map[string]virtsim.Count{"a": once, "b": once}, s.Counts())
}

func TestAMissingImageIsUncheckedOnlyAfterAStageOnItsServer(t *testing.T) {
	s := newPreviewSite(t)
	after := func(targets string) bustest.Try {
		return checked(s.in("name: publish, action: salt.state, with: {states: [images]}, targets: "+targets,
			present("stage", "a", `memory: 1GiB, image: "URL/gone.img"`)), task.Unapplied{Stage: "publish", Action: "salt.state"})
	}
	s.fails(after("b"), "bad_image", "404")
	result := s.succeeds(after("mirror"))
	assert.Equal(t, api.ReasonUnchecked, result.Reason)
	assert.Contains(t, result.Message, "stage publish may change the image's server first; today: would fail: ")
}

func TestAddressesInReferencesAreCompared(t *testing.T) {
	s := newPreviewSite(t)
	const static = "memory: 1GiB, cloud_init: {network_config: {secret: net}}"
	settings := []byte("{version: 2, ethernets: {eth0: {addresses: [192.0.2.5/24]}}}")
	require.NoError(t, os.WriteFile(filepath.Join(s.cfg.Worker.Secrets, "net"), settings, 0o600))
	const literal = "memory: 1GiB, cloud_init: {network_config: {version: 2, ethernets: {e: {addresses: [192.0.2.5/8]}}}}"
	for _, try := range []bustest.Try{
		s.in(present("stage", "both", static)),
		s.in(present("first", "b", static), present("stage", "a", static)),
		s.in(present("stage", "a", literal), present("second", "b", static)),
	} {
		s.fails(try, api.ReasonInvalid, "the same address as b")
		s.fails(checked(try), api.ReasonInvalid, "the same address as b")
	}
	assert.Empty(t, s.Counts())
	const removeB = "name: remove, action: vm.absent, targets: b"
	s.succeeds(s.in(present("first", "b", static), removeB, present("stage", "a", static)))
	s.fails(s.in("name: stage, action: vm.absent, targets: a", present("again", "both", static)),
		api.ReasonInvalid, "the VM stays")
}
