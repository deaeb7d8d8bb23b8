package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services"
)

func withUserData(data string) string {
	return withAction("vm.present", "\n    memory: 1G\n    cloud_init:\n      user_data: "+data)
}

func TestLiteralSecretsAreRefusedUnquoted(t *testing.T) {
	for _, data := range []string{
		"{password: hunter2}",
		"{password: [hunter2]}",
		"{password: {secrt: hunter2}}",
		"{password:hunter2}",
		"{db: {adminPassword: hunter2}}",
		"{api-key: hunter2}",
		"{AWS_SECRET_ACCESS_KEY: hunter2}",
		"{wifi.psk: hunter2}",
		"{MYSQL_PWD: hunter2}",
		"{user-passwords: [hunter2]}",
		"{passwords: {root: hunter2, ops: hunter2}}",
		"{users: [{name: ops, hashed_passwd: $6$hunter2}]}",
		`{chpasswd: {expire: false, list: "root:hunter2"}}`,
		`{chpasswd: {list: ["root:hunter2"]}}`,
		"{chpasswd: {users: [{name: root, password: hunter2}]}}",
		`{ssh_keys: {rsa_private: "-----BEGIN RSA PRIVATE KEY-----\nhunter2"}}`,
		`{apt: {proxy: "http://ops:hunter2@proxy.example"}}`,
		`{runcmd: ["echo root:hunter2 | chpasswd"]}`,
		`{runcmd: ["join --token=hunter2"]}`,
		`"#cloud-config\npassword: hunter2\n"`,
		`"#cloud-config\nchpasswd:\n  list: |\n    root:hunter2\n"`,
		`"#!/bin/sh\nexport DB_PASS='hunter2'\n"`,
	} {
		got := refusal(t, withUserData(data))
		assert.Regexp(t, `^plan.yaml:9: .*may not hold a secret; write \{secret: NAME}`, got, data)
		assert.NotContains(t, got, "hunter2")
	}
}

func TestNoErrorQuotesASecret(t *testing.T) {
	power := func(setting string) string {
		return withAction("maas.enlist",
			`{pxe_interface_mac: "52:54:00:00:00:01", power_parameters: {power_type: ipmi, `+setting+"}}")
	}
	for _, c := range [][]string{
		{power("power_pass: hunter2")},
		{power("power_password: hunter2")},
		{power("k_g: hunter2")},
		{power("power_address: 'qemu+ssh://root:hunter2@kvm/system'")},
		{power("power_pass: *hunter2")},
		{power("power_pass: !hunter2 ")},
		{withAction("maas.enlist", "{power_pass:hunter2}")},
		{withAction("reclass.cluster_meta_present", "{name: db_password, value: hunter2}")},
		{withAction("maas.deploy", "{user_data: 'password: hunter2'}")},
		{withTargets("{name: a, labels: {bmc_password: hunter2}}")},
		{withTargets("{name: a, address: 'root:hunter2@h'}")},
		{power(""), "s.with.power_parameters.power_pass=hunter2"},
		{power(""), "s.with.power_parameters.power_pass:hunter2"},
	} {
		assert.NotContains(t, refusal(t, c[0], c[1:]...), "hunter2")
	}
}

func TestWhatOnlyLooksLikeASecretIsAllowed(t *testing.T) {
	for _, data := range []string{
		"{lock_passwd: no, ssh_pwauth: yes, password: '', token: ~}",
		"{PWD: /root, bypass: a, public_key: b, a_long_compass: c}",
		"{password: {min_length: 8, max_age: 90}}",
		"{chpasswd: {expire: false, users: [{name: root, type: RANDOM}]}}",
		`{sudo: "ALL=(ALL) NOPASSWD:ALL", proxy_pass: "http://secret:8200/a@b"}`,
		`"#cloud-config\nlock_passwd: false\nchpasswd:\n  expire: true\n"`,
		`"#!/bin/sh\nTOKEN=$(cat /run/t)\njoin --token=\"$TOKEN\"\n"`,
	} {
		parse(t, withUserData(data))
	}
}

func TestReferences(t *testing.T) {
	p := parse(t, withUserData("{password: {secret: 1234}}"))
	assert.JSONEq(t, `{"user_data": {"password": {"secret": "1234"}}}`, string(p.Stages[0].With["cloud_init"]))
	assert.False(t, p.UsesModel)
	assert.True(t, parse(t, withUserData(`{chpasswd: {list: {model: "cfg01:a:b"}}}`)).UsesModel)

	for _, data := range []string{"{secret: ../x}", "{secret: /etc/x}", "{secret: }", "{secret: ~}", "{model: cfg01}"} {
		kind, _, _ := strings.Cut(data[1:], ":")
		assert.Contains(t, refusal(t, withUserData(data)), "plan.yaml:9: "+kind+" must")
	}
	assert.Contains(t, refusal(t, withAction("salt.state", "{states: a, pillar: {secret: s}}")), "pillar must be a map")
}

func TestAReferenceInAPillarNeedsConsent(t *testing.T) {
	for _, pillar := range []string{"{a: {secret: s}}", `{a: {b: [1, {model: "n:k"}]}}`, `{model: "n:k"}`} {
		with := "{states: a, pillar: " + pillar
		assert.Regexp(t, `^plan.yaml:\d+: .*pillar: Salt would send this secret to every minion`,
			refusal(t, withAction("salt.state", with+"}")))
		parse(t, withAction("salt.state", with+", broadcast_secrets: true}"))
	}
	assert.Contains(t, refusal(t, `
targets: {g: [a, {name: b, with: {s: {pillar: {key: {secret: s}}}}}]}
stages: [{name: s, action: salt.state, targets: g, with: {states: a}}]
`), "plan.yaml:2: stage s, for b: pillar: Salt would send")
}

func TestAScriptMayComputeASecret(t *testing.T) {
	for script, refused := range map[string]bool{
		`printf "token=%s\n" "$T"`: false, "token=`cat /run/token`": false, "token=%secret": true, "token=`secret": true,
	} {
		text := afterEvent(fmt.Sprintf("action: ssh.run, with: {script: %q}", script))
		_, err := plan.Parse(services.Catalog(), "plan.yaml", []byte(text))
		assert.Equal(t, refused, err != nil, script)
	}
}
