package ssh_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/sshlab"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/ssh-runner/spec"
)

const (
	// describeLogin prints "USER from ADDRESS to ADDRESS:PORT".
	describeLogin = `set -- $SSH_CONNECTION; echo "$(id -un) from $1 to $3:$4"`
	// reportLogin is a stage whose output "login" is what describeLogin prints.
	reportLogin = `action: ssh.run, with: {script: 'echo "login=$(` + describeLogin + `)" >"$MUSTER_OUTPUT"'}`
	// usual ends a configuration with the lab's user and files.
	usual = "\nHost *\nUser " + sshlab.User + "\nIdentityFile $KEY\nUserKnownHostsFile $KNOWN_HOSTS\n"
)

// ssh runs describeLogin with OpenSSH's client.
func (o operator) ssh(host string) musterlab.Ended {
	return o.Run("ssh", "-F", o.config, "-o", "BatchMode=yes", "-o", "UpdateHostKeys=no", host, describeLogin)
}

// logsIn checks that muster and ssh both log in to a host, and in the same way. It returns what describeLogin printed.
func (o operator) logsIn(host string) string {
	o.t.Helper()
	theirs, ours := o.ssh(host), o.run(host, reportLogin)
	require.Zero(o.t, theirs.Code, "ssh: %s", theirs.Err)
	requireSuccess(o.t, ours)
	assert.Equal(o.t, strings.TrimSpace(theirs.Out), ours.Outputs["login"])
	return strings.TrimSpace(theirs.Out)
}

// isRefused checks that ssh cannot log in to a host, and that muster fails for a reason, without waiting for its timeout.
func (o operator) isRefused(host, reason, message string) {
	o.t.Helper()
	assert.Equal(o.t, 255, o.ssh(host).Code, "ssh's exit code")
	row := o.run(host, reportLogin+", timeout: 2m")
	assert.Equal(o.t, api.Failed, row.Status)
	assert.Equal(o.t, reason, row.Reason, row.Message)
	assert.Contains(o.t, row.Message, message)
	assert.Less(o.t, row.Finished.Sub(row.Started).Minutes(), 1.0)
}

// newKey writes a key that no host accepts yet, and returns its path and its public key.
func (o operator) newKey() (path, public string) {
	path = filepath.Join(o.t.TempDir(), "id")
	return path, sshlab.WriteKey(o.t, path)
}

func TestTheConfigurationMeansWhatItMeansToSSH(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	web, outer, inner := o.lab.AddHost("web"), o.lab.AddHost("outer"), o.lab.AddHost("inner")
	web.Configure("Port 22", "Port 2222")
	wrongKey, _ := o.newKey()
	included := o.write("web.conf", "Host web\n  HostName "+web.Address+"\n  User app\n")
	fill := strings.NewReplacer("$WEB", web.Address, "$OUTER", outer.Address, "$INNER", inner.Address,
		"$INCLUDES", filepath.Dir(included), "$WRONG_KEY", wrongKey).Replace

	for _, c := range []struct{ name, config, login string }{
		{"the first value counts", "Host w?b !db\nHostName $WEB\nPort 2222\nHost web\nPort 22\nUser app", `^app .* $WEB:2222$`},
		{"letter case, = and CRLF", "HOST=web\r\n\thostname = \"$WEB\"\r\n\tUSER app # a comment\r\n", `^app .* $WEB:22$`},
		{"Include", "Include $INCLUDES/*.conf /no/such/file\nPort 2222", `^app .* $WEB:2222$`},
		{"Include in another host's section", "Host db\nInclude $INCLUDES/*\nHost web\nHostName $WEB", `^ops `},
		{"Match", "Host web\nHostName $WEB\nMatch host $WEB user root\nPort 2222\nMatch originalhost web\nUser app", `^app `},
		{"the second IdentityFile", "HostName $WEB\nIdentityFile $WRONG_KEY", `^ops `},
		{"ProxyJump", "Host web\nHostName $WEB\nProxyJump bastion\nHost bastion\nHostName $OUTER", `^ops from $OUTER to $WEB`},
		{"two jump hosts", "Host web\nHostName $WEB\nProxyJump app@$OUTER:22,$INNER", `^ops from $INNER to $WEB`},
	} {
		t.Run(c.name, func(t *testing.T) {
			assert.Regexp(t, fill(c.login), o.in(t).withConfig("%s", fill(c.config)+usual).logsIn("web"))
		})
	}
	assert.Contains(t, outer.Log(), "Accepted publickey for app")
}

func TestTheAgentHoldsAKeyThatHasAPassphrase(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	web := o.lab.AddHost("web")
	socket := filepath.Join(t.TempDir(), "s")
	o.Start("ssh-agent", "-D", "-a", socket).Await(t, "Agent pid")
	withAgent := o
	withAgent.Shell = o.With("SSH_AUTH_SOCK=" + socket)
	// sshd gives up after six wrong keys.
	for range 6 {
		wrongKey, _ := o.newKey()
		withAgent.tool("ssh-add", wrongKey)
	}
	withAgent.tool("ssh-add", o.lab.Key)
	o.tool("ssh-keygen", "-p", "-a", "1", "-P", "", "-N", "a passphrase", "-f", o.lab.Key)

	withAgent.logsIn("web")
	o.isRefused("web", spec.ReasonLoginDenied, "needs a passphrase")
	const noKeyFile = "User ops\nIdentityFile none\nUserKnownHostsFile $KNOWN_HOSTS\n"
	withAgent.withConfig(noKeyFile).isRefused(web.Address, spec.ReasonLoginDenied, "too many keys")
	web.Configure("MaxAuthTries 10")
	withAgent.withConfig(noKeyFile).logsIn(web.Address)
}

func TestCertificatesOfUsersAndHosts(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	web := o.lab.AddHost("web")
	authority, authorityKey := o.newKey()
	key, _ := o.newKey()
	certifyHost := func(principal, validity string) {
		o.tool("ssh-keygen", "-s", authority, "-I", "web", "-h", "-n", principal, "-V", validity,
			web.Path("/etc/ssh/ssh_host_ed25519_key.pub"))
		web.Reboot()
	}
	web.Write("/etc/ssh/authority", authorityKey)
	certifyHost(web.Address, "-1h:+1h")
	web.Configure("TrustedUserCAKeys /etc/ssh/authority", "HostCertificate /etc/ssh/ssh_host_ed25519_key-cert.pub")
	o = o.withConfig("HostName %s\nUser ops\nIdentityFile %s\nUserKnownHostsFile %s\n",
		web.Address, key, o.write("known_hosts", "@cert-authority 10.* "+authorityKey))

	o.isRefused("web", spec.ReasonLoginDenied, key)
	o.tool("ssh-keygen", "-s", authority, "-I", "operator", "-n", "ops", "-V", "-1h:+1h", key+".pub")
	o.logsIn("web")

	certifyHost(web.Address, "-2h:-1h")
	o.isRefused("web", spec.ReasonHostKey, "expired")
	certifyHost("db", "-1h:+1h")
	o.isRefused("web", spec.ReasonHostKey, "principal")
}

func TestHostKeysAreCheckedAsSSHChecksThem(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	web := o.lab.AddHost("web")
	ecdsaKey := web.Path("/etc/ssh/ssh_host_ecdsa_key")
	o.tool("ssh-keygen", "-t", "ecdsa", "-N", "", "-f", ecdsaKey)
	web.Configure("HostKey /etc/ssh/ssh_host_ecdsa_key")
	_, otherKey := o.newKey()
	right, wrong := web.Address+" "+web.HostKey, web.Address+" "+otherKey
	hashed := o.write("known_hosts", right)
	o.tool("ssh-keygen", "-H", "-f", hashed)
	hashedLine, err := os.ReadFile(hashed)
	require.NoError(t, err)
	require.NotContains(t, string(hashedLine), web.Address)

	for _, c := range []struct{ name, knownHosts, reason, message string }{
		{name: "hashed", knownHosts: string(hashedLine)},
		{name: "only its ECDSA key", knownHosts: web.Address + " " + web.Read("/etc/ssh/ssh_host_ecdsa_key.pub")},
		{name: "an old key and the new one", knownHosts: wrong + right},
		{name: "another host's line is damaged", knownHosts: "db ssh-ed25519 AAAAC3Nz\n" + right},
		{"unknown", "", spec.ReasonHostKey, "is not in"},
		{"changed", "# a comment\n" + wrong, spec.ReasonHostKey, "known_hosts:2"},
		{"revoked", right + "@revoked * " + web.HostKey, spec.ReasonHostKey, "revoked"},
	} {
		t.Run(c.name, func(t *testing.T) {
			path := o.write("known_hosts", c.knownHosts)
			o := o.in(t).withConfig("HostName %s\nUserKnownHostsFile %s"+usual, web.Address, path)
			logins := strings.Count(web.Log(), "Accepted")
			if c.reason == "" {
				o.logsIn("web")
			} else {
				o.isRefused("web", c.reason, c.message)
				assert.Equal(t, logins, strings.Count(web.Log(), "Accepted"))
			}
			after, err := os.ReadFile(path)
			require.NoError(t, err)
			assert.Equal(t, c.knownHosts, string(after))
		})
	}
}

func TestAWrongUserFailsAfterOneLogin(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	web := o.lab.AddHost("web")
	o.withConfig("HostName %s\nUser nobody"+usual, web.Address).isRefused("web", spec.ReasonLoginDenied, "nobody@")
	assert.Equal(t, 2, strings.Count(web.Log(), "Invalid user nobody"), "one for ssh, and one for muster")
}

func TestAnInventoryGivesTheUserAndThePort(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	web := o.lab.AddHost("web")
	web.Configure("Port 22", "Port 2222")
	plan := o.File(`targets: {all: {inventory: hosts.ini, group: all}}
stages: [{name: do, targets: all, ` + reportLogin + `}]`)
	inventory := "web1 ansible_user=app ansible_port=2222\nweb2\n[all:vars]\nansible_host=" + web.Address
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(plan), "hosts.ini"), []byte(inventory), 0o600))

	report, code := o.Report("run", plan)
	require.Zero(t, code, "%+v", report)
	rows := musterlab.Rows(report)
	assert.Regexp(t, `^app .*:2222$`, rows["do web1"].Outputs["login"])
	assert.Regexp(t, `^ops .*:22$`, rows["do web2"].Outputs["login"])
}
