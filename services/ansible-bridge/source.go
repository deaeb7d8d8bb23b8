package ansiblebridge

import (
	"context"
	"errors"
	"regexp"

	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/ansible-bridge/internal/site"
	"github.com/muster-fleet/muster/services/ansible-bridge/spec"
)

// connectionVar matches the variables that say where a host is reached. A plan may read them whatever allow.host_vars says.
var connectionVar = regexp.MustCompile(`^ansible_(ssh_)?(host|user|port)$`)

// CheckVariables refuses a query for a variable that the allow lists do not permit.
func CheckVariables(query action.HostQuery, check func(kind, name string) error) error {
	for _, name := range query.Variables {
		if err := check(allow.HostVars, name); err != nil && !connectionVar.MatchString(name) {
			return err
		}
	}
	return nil
}

// hosts implements the ansible source.
func (b *bridge) hosts(ctx context.Context, query action.HostQuery) ([]api.Found, error) {
	if err := CheckVariables(query, b.w.Allow); err != nil {
		return nil, worker.Fail(api.ReasonInvalid, "%v", err)
	}
	found, err := b.site.Hosts(ctx, query)
	switch mistake, isMistake := errors.AsType[site.QueryError](err); {
	case mistake.Cause != "": // viewers can read why a published command was refused
		return nil, worker.Fail(api.ReasonInvalid, "%s; muster validate shows why, where ansible.dir is set", mistake.Message)
	case isMistake:
		return nil, worker.Fail(api.ReasonInvalid, "%v", err)
	}
	return found, err
}

// Hosts answers the ansible source without a worker, for a command that only previews a plan.
func Hosts(ctx context.Context, values action.Values, query action.HostQuery) ([]api.Found, error) {
	settings, err := action.ReadSettings[spec.Settings](values)
	if err != nil {
		return nil, err
	}
	s, err := site.Open(settings)
	if err != nil {
		return nil, err
	}
	return s.Hosts(ctx, query)
}
