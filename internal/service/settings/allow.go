package settings

import (
	"strings"

	"github.com/muster-fleet/muster/pkg/action"

	"github.com/muster-fleet/muster/internal/service/allow"
)

const everything, nothingOnAServer = "everything", "nothing on a server"

var allowLists = []struct{ kind, byDefault, help string }{
	{
		allow.Actions, everything,
		"The actions that plans may use, and the sources `source.maas`, `source.salt`, `source.salt_control`," +
			" `source.k8s` and `source.ansible`. It also limits the edits on `muster.api.reclass.*`. `*` stands " +
			"for any text.",
	},
	{
		allow.Secrets, nothingOnAServer,
		"The names that `{secret: NAME}` may have. `*` stands for any text.",
	},
	{
		allow.Model, nothingOnAServer,
		"The model values that may be read. `NODE:path:to:key` allows that key and all below it. `*` stands " +
			"for any text without a colon, so `\"*\"` is the whole model. `muster.api.reclass.node` needs its whole" +
			" node to be allowed.",
	},
	{
		allow.Images, everything,
		"The URLs of images. An entry allows its scheme, host and port, in or below its path. Each redirect " +
			"must be allowed too.",
	},
	{
		allow.Networks, everything,
		"The addresses to which `ssh.*`, `port.wait` and the health checks may connect, and libvirt if its " +
			"URI has `{host}`. The dialled address counts, also for redirects, Prometheus and jump hosts. A host " +
			"behind a jump host must be given by its IP address.",
	},
	{
		allow.Users, everything,
		"The users that `ssh.*` may log in as. `become` also needs `root`. `*` stands for any text.",
	},
	{
		allow.Functions, nothingOnAServer,
		"The functions of `salt.call`, such as `pkg.upgrade` or `service.*`, in Salt's own letter case. A " +
			"`salt.reboot` with its own `command` needs `cmd.run_all`.",
	},
	{
		allow.ExtraVars, nothingOnAServer,
		"The names in the `vars` of `ansible.playbook`. `*` stands for any text.",
	},
	{
		allow.HostVars, nothingOnAServer,
		"The variables that the ansible source may read. `ansible_host`, `ansible_user` and `ansible_port` " +
			"need no entry.",
	},
}

func (s *Settings) allowSettings() (all []setting) {
	for _, list := range allowLists {
		set := func(value string) error {
			if strings.EqualFold(value, "none") {
				value = ""
			}
			entries := action.SplitList(value)
			if list.kind == allow.Actions && !s.partial {
				if err := allow.CheckActions(s.Catalog, entries); err != nil {
					return err
				}
			}
			return s.Allow.Limit(list.kind, entries...)
		}
		all = append(all, setting{
			key: "allow." + list.kind, isList: true, set: set, help: list.help, byDefault: list.byDefault,
		})
	}
	return all
}

// closeEmptyLists handles the allow lists that the user has set to an empty value. Such a list must allow nothing. Other
// empty settings count as unset, but an unset allow list would allow everything.
func (s *Settings) closeEmptyLists(file, variables source) {
	for _, list := range allowLists {
		if key := "allow." + list.kind; file(key).given || variables(key).given {
			s.Allow.Close(list.kind)
		}
	}
}
