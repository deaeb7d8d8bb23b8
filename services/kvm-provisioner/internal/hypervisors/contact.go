package hypervisors

import (
	"errors"
	"maps"
	"sync"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

var errLost = errors.New("the connection was lost")

// contacts reports which hypervisors can be asked. A hypervisor has two links if it has been given two addresses, and one
// connected link is enough.
type contacts struct {
	w  *worker.Worker
	mu sync.Mutex
	// connected counts the connected links, by the hypervisor's name.
	connected map[string]int
	// recalled holds the facts from before this watch, by hypervisor and domain, until the hypervisor has been listed.
	recalled map[string]map[string]api.Fact
}

// takeRecalled returns the domains that a hypervisor had before this watch, once. The hypervisor without a name is the
// only one (see Config.OneDaemon), so it had them all.
func (c *contacts) takeRecalled(name string) map[string]api.Fact {
	c.mu.Lock()
	defer c.mu.Unlock()
	domains := map[string]api.Fact{}
	maps.Copy(domains, c.recalled[name])
	delete(c.recalled, name)
	if name == "" {
		for _, ofParent := range c.recalled {
			maps.Copy(domains, ofParent)
		}
		clear(c.recalled)
	}
	return domains
}

// opened records a connection. The caller calls closed when the connection ends.
func (c *contacts) opened(name string) (closed func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.connected[name]++
	c.w.ReportContact(name, nil)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.connected[name]--
	}
}

func (c *contacts) failed(name string, problem error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.connected[name] == 0 {
		c.w.ReportContact(name, problem)
	}
}
