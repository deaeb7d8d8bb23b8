package kvmprovisioner_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestWhatDoesNotFitIsRefusedBeforeAnyWrite(t *testing.T) {
	s := newSiteWith(t, &hypervisor.Resources{
		CPUs: []int{0, 1, 3}, MemoryMiB: 4096, Machines: []string{"pc"}, Networks: []string{"default"},
		Interfaces: []string{"br0"}, PoolFree: 100,
	})
	s.serve()
	for want, params := range map[string]with{
		"kvm01 has 3 CPUs, not 4; 4GiB of memory, not 5GiB":       {"cpu": 4, "memory": "5GiB"},
		"no CPU 2,4-5 for the cpuset":                             {"cpuset": "0-5"},
		"no machine type q35; no UEFI firmware":                   {"machine": "q35", "firmware": "efi"},
		"no bridge br1; no active network ctl":                    {"nics": []with{{"bridge": "br1"}, {"network": "ctl"}}},
		"the image needs 512 B, but the pool has only 100 B free": {"image": imageURL},
	} {
		s.fails(vm("ctl01", params), "does_not_fit", want)
	}
	assert.Empty(t, s.volumes())

	s.succeeds(vm("snug", with{"cpu": 3, "nics": []with{{"bridge": "br0"}, {"bridge": "ovs", "virtualport": "openvswitch"}}}))
	assert.NotContains(t, s.volumes(), "muster.snug.console.log", "this pool takes no console log")
	s.succeeds(vm("large", with{"cpu": 4, "image": imageURL, "check_fit": false}))
}

func TestDriftFailsUnlessItIsAccepted(t *testing.T) {
	s := newSite(t)
	s.serve()
	s.succeeds(vm("ctl01", with{"image": imageURL, "cpuset": "1,2"}))
	for want, params := range map[string]with{
		"cpuset is 1-2, not 3":                    {"cpuset": "3"},
		"firmware is bios, not efi":               {"firmware": "efi"},
		"cpu_mode is unset, not maximum":          {"cpu_mode": "maximum"},
		"machine is unset, not q35":               {"machine": "q35"},
		"rng is /dev/urandom, not off":            {"rng": with{"enabled": false}},
		"vnc is false, not true":                  {"vnc": true},
		"the number of nics is 1, not 0":          {"nics": []with{}},
		"not 52:54:00:00:00:01":                   {"nics": []with{{"network": "default", "mac": "52:54:00:00:00:01"}}},
		"the size of disk system is 8GiB, not 9G": {"disks": []with{{"size": "9GiB"}}},
		"the bus of disk system is virtio, not":   {"disks": []with{{"bus": "sata"}}},
		"other cloud_init or minion settings":     {"image": imageURL, "minion": with{}},
		"disk system was not made from the plan":  {"image": imageURL + "2"},
	} {
		s.fails(vm("ctl01", params), api.ReasonMismatch, want)
		params["accept"] = []string{"hardware", "image", "cloud_init"}
		result := s.succeeds(vm("ctl01", params))
		assert.Contains(t, result.Message, want)
		assert.False(t, result.Changed)
	}
	manual := vm("ctl01", with{"image": imageURL, "cpuset": "1,2", "autostart": false})
	assert.Equal(t, with{"autostart": false}, s.succeeds(manual).Changes)
	assert.Equal(t, once, s.Counts()["ctl01"])
}

func TestRunsAtTheSameTimeDoNotOvercommitMemory(t *testing.T) {
	s := newSiteWith(t, &hypervisor.Resources{CPUs: []int{0}, MemoryMiB: 3 * 4096, Networks: []string{"default"}})
	s.serve()
	var tries []*bustest.Opened
	for i := range 8 {
		tries = append(tries, s.Open(vm(fmt.Sprint("vm", i), nil)))
	}
	reasons := map[string]int{}
	for _, try := range tries {
		reasons[try.Result().Reason]++
	}
	assert.Equal(t, map[string]int{"": 3, "does_not_fit": 5}, reasons)
}
