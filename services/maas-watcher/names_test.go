package maaswatcher_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestNames(t *testing.T) {
	s := watched(t, in(maas.Ready), maassim.Machine{Name: "MiXed01", Status: maas.Ready})
	for _, name := range []string{"kvm01", "KVM01.DC1.example", "mixed01", "mixed01.dc2.example"} {
		s.succeeds(wait(name, nil))
	}
	s.fails(deploy("kvm01.dc2.example", nil), "mismatch", "MAAS knows this machine as "+host)
	s.fails(deploy("mixed01.DC1.example", nil), "mismatch", "MAAS knows this machine as MiXed01.maas")
	s.fails(wait("kvm1", nil), "not_found", "no machine named kvm1")
	s.untouched(host)
	s.untouched("mixed01")

	s.succeeds(enlist("kvm02.dc2.example", with{"pxe_interface_mac": []string{"52:54:00:ab:00:02"}}))
	assert.Equal(t, "kvm02.maas", s.machine("kvm02").FQDN, "MAAS lacks that domain")
}

func TestADefaultDomainOfTheSitesOwnStandsForNoOther(t *testing.T) {
	s := siteWith(t, func(cfg *maassim.Config) { cfg.DefaultDomain = "dc1.example" },
		maassim.Machine{Name: "n01", Status: maas.Deployed})
	s.start()
	s.fails(release("n01.dc2.example", nil), "mismatch", "n01.dc1.example")
	s.fails(enlist("n02.dc2.example", nil), "mismatch", "MAAS has no domain dc2.example")
	s.fails(check(enlist("n02.dc2.example", nil)), "mismatch", "MAAS has no domain dc2.example")
	s.untouched("n01")
	s.untouched("n02")
	s.succeeds(enlist("n02.dc1.example", nil))
}

func TestTwoTargetsThatMeanOneMachineBothFail(t *testing.T) {
	s := watched(t, maassim.Machine{Name: "n01", Status: maas.Deployed}, in(maas.Deployed),
		maassim.Machine{Name: "keen-otter", MACs: []string{"52:54:00:00:00:01", "52:54:00:00:00:02"}})
	at := func(name, last string) bustest.Try {
		return enlist(name, with{"pxe_interface_mac": []string{"52:54:00:00:00:" + last}})
	}
	for _, pair := range [][2]bustest.Try{
		{release("n01.dc2.example", nil), release("N01.dc3.example", nil)},
		{release("kvm01", nil), release(host, nil)},
		{at("new.dc2.example", "03"), at("new.dc3.example", "04")},
		{at("a", "05"), at("b", "05")},
		{at("a", "01"), at("b", "02")},
	} {
		s.fails(s.among(pair[0], pair[1]), api.ReasonMismatch, pair[1].Target)
		s.fails(s.among(pair[1], pair[0]), api.ReasonMismatch, pair[0].Target)
	}
	for _, name := range []string{"n01", host, "keen-otter", "new", "a", "b"} {
		s.untouched(name)
	}
	// The second name matches no machine, so the two targets do not conflict.
	s.succeeds(s.among(release(host, nil), release("kvm01.dc2.example", nil)))
}

func TestAReportGivesMAASsOwnName(t *testing.T) {
	s := watched(t, maassim.Machine{Name: "n01", Status: maas.Deployed})
	const name = "n01.dc2.example"
	assert.Equal(t, with{"release": "n01.maas: was Deployed"}, s.succeeds(check(release(name, nil))).Changes)
	s.fails(wait(name, nil), "wrong_status", "n01.maas: the machine is Deployed")
	assert.Equal(t, "n01.maas: Ready", s.succeeds(release(name, nil)).Message)
}
