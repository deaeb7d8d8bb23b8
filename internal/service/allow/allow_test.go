package allow_test

import (
	"testing"

	"github.com/muster-fleet/muster/services"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/service/allow"
)

func limited(t *testing.T, kind string, entries ...string) *allow.Policy {
	var p allow.Policy
	require.NoError(t, p.Limit(kind, entries...))
	return &p
}

func TestWhatAnEntryAllows(t *testing.T) {
	const images = "https://images.example"
	for _, c := range []struct {
		kind, entry      string
		allowed, refused []string
	}{
		{allow.Actions, "maas.*", []string{"maas.wait", "maas.release"}, []string{"vm.present", "source.maas"}},
		{allow.Actions, "reclass.node_present", []string{"reclass.node_present"}, []string{"reclass.dynamic_node_present"}},
		{allow.Actions, "source.salt", []string{"source.salt"}, []string{"source.salt_control", "salt.state"}},
		{allow.Secrets, "bmc", []string{"bmc", "./bmc"}, []string{"bmc2", "BMC", "bmc/x", "dc1/bmc", "bmc\n"}},
		{allow.Secrets, "dc1/*", []string{"dc1/bmc", "dc1/r1/bmc"}, []string{"dc1", "dc10/bmc", "dc1/../root", "dc1/a/../../b"}},
		{allow.Secrets, "dc1/", []string{"dc1/bmc"}, []string{"dc1", "dc10/bmc"}},
		{allow.Secrets, "a.[b]", []string{"a.[b]"}, []string{"ax[b]", "a.b"}},
		{
			allow.Model, "cfg*:machines:*:pass", []string{"cfg01.dc1:machines:m1:pass", "cfg:machines:m2:pass:0"},
			[]string{
				"cfg:machines:m1", "cfg", "cfg:machines:m1:password", "cfg:machines:a:b:pass", "cfg:x:machines:m1:pass",
				"my-cfg:machines:m1:pass", allow.WholeModel,
			},
		},
		{allow.Model, "cfg", []string{"cfg", "cfg:any"}, []string{"cfg2", "cfg2:any", allow.WholeModel}},
		{allow.Model, "*:_param", []string{"a:_param:x"}, []string{"a", allow.WholeModel}},
		{allow.Model, "*", []string{"a", "a:b", allow.WholeModel}, nil},
		{
			allow.Images, images + "/pub",
			[]string{images + "/pub", images + "/pub/a.img?sig=../x", "HTTPS://IMAGES.example:443//%70ub/b/c%20d.img"},
			[]string{
				images, images + "/public/a.img", images + "/PUB/a.img", images + "?/pub/a", images + "#/pub/a",
				images + "/pub/../a", images + "/pub/%2e%2E/a", images + "/pub/%252e%252e/a", images + "/pub/..;/a",
				images + "/pub%2Fa", images + "/pub/a%2F..%2F..%2Fb", images + `/pub/a\..\..\b`, images + "/pub/%zz",
				images + ".net/pub/a", images + ":8443/pub/a", images + "@other.example/pub/a", "https://u@images.example/pub/a",
				"https://other.example/" + images + "/pub/a", "https://my.images.example/pub/a", "https://İmages.example/pub/a",
				"http://images.example/pub/a", "http://images.example:443/pub/a", "images.example/pub/a", "",
			},
		},
		{allow.Images, images, []string{images + "/a%2Fb"}, []string{images + ".net/a", images + "x/a"}},
		{
			allow.Networks, "192.0.2.9/24", []string{"192.0.2.1", "::ffff:192.0.2.1"},
			[]string{"192.0.3.1", "::1", "0.0.0.0", "host.example", ""},
		},
		{allow.Networks, "fe80::1", []string{"fe80::1%eth0"}, []string{"fe80::2"}},
		{allow.Networks, "::/0", []string{"2001:db8::1"}, []string{"::ffff:192.0.2.1"}},
	} {
		p := limited(t, c.kind, c.entry)
		for _, name := range c.allowed {
			assert.NoError(t, p.Check(c.kind, name), "%s under %s", name, c.entry)
		}
		for _, name := range c.refused {
			err := p.Check(c.kind, name)
			assert.ErrorIs(t, err, allow.ErrRefused, "%s under %s", name, c.entry)
			assert.ErrorContains(t, err, "allow."+c.kind)
		}
	}
}

func TestAnEntryThatCannotBeMeantIsAnError(t *testing.T) {
	assert.NoError(t, allow.CheckActions(services.Catalog(), []string{"maas.*", "event.wait", "source.salt"}))
	for _, entry := range []string{"maas.deplyo", "maas", "MAAS.*"} {
		assert.Error(t, allow.CheckActions(services.Catalog(), []string{entry}), entry)
	}
	for kind, entries := range map[string][]string{
		allow.Secrets:  {"/etc/muster/bmc", "../bmc"},
		allow.Model:    {"cfg:", ":key", "cfg::key"},
		allow.Images:   {"images.example", "ftp://a/", "https://*.a", "https://a/b/../c", "https://u:hunter2@a/", "https://a?b"},
		allow.Networks: {"host.example", "192.0.2.0/33", "192.0.2.*", "::ffff:192.0.2.0/120"},
	} {
		for _, entry := range entries {
			err := new(allow.Policy).Limit(kind, entry)
			require.Error(t, err, entry)
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func TestARefusalQuotesNoSecretOfAURL(t *testing.T) {
	assert.EqualError(t, limited(t, allow.Images).Check(allow.Images, "https://u:hunter2@a.example/b?sig=hunter3"),
		`the image "https://USER@a.example/b" is not in allow.images (MUSTER_ALLOW_IMAGES)`)
}

func TestAServerGivesOutNothingThatIsNotListed(t *testing.T) {
	var own, prober allow.Policy
	keeper := limited(t, allow.Secrets, "bmc")
	prober.Serve("port-prober")
	keeper.Serve("reclass")
	allows := func(p *allow.Policy) (got []bool) {
		for _, kind := range []string{allow.Secrets, allow.Model, allow.Actions, allow.Images, allow.Networks} {
			got = append(got, p.Check(kind, "bmc") == nil)
		}
		return got
	}
	assert.Equal(t, []bool{true, true, true, true, true}, allows(&own))
	assert.Equal(t, []bool{false, true, true, true, true}, allows(&prober))
	assert.Equal(t, []bool{true, false, true, true, true}, allows(keeper))
}
